"""Packs many bins in time that grows with their number and not its square.

Each want goes to the first bins that have room. It looks only among those that have its rarest
resource or label, so work that is tied to one node reads one bin.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from kuberay_provider.policy.packing.bins import IMPLICIT, SLACK, Bin, Want
from kuberay_provider.policy.packing.sieve import NOTHING, Sieve

_Key = tuple[str, ...]
_ALL: _Key = ()


class Shelf:
    """Bins in the order in which they came. Nothing is indexed until something is looked for."""

    def __init__(self, bins: Iterable[Bin] = ()) -> None:
        self.bins = list(bins)
        self._indexed = 0
        self._index: defaultdict[_Key, list[Bin]] = defaultdict(list)
        self._sieves: dict[tuple[_Key, tuple[str, ...]], Sieve[Bin]] = {}

    def candidates(self, want: Want) -> Iterator[Bin]:
        """Every bin with room for the want, and some without."""
        self._catch_up()
        least = {name: amount * (1 - SLACK) for name, amount in want.needs.items()} or {"": 0.0}
        for key in min(_ways_to_look(want), key=self._size):
            if key in self._index:
                yield from self._sieve(key, tuple(want.needs)).having(least)

    def _size(self, keys: list[_Key]) -> int:
        return sum(len(self._index.get(key, ())) for key in keys)

    def _sieve(self, key: _Key, names: tuple[str, ...]) -> Sieve[Bin]:
        def amount(bin: Bin, name: str) -> float:
            # A worker with no CPU left must not make its block look rich in memory.
            return NOTHING if bin.spent or not all(map(bin.has, names)) else bin.has(name)

        if (key, names) not in self._sieves:
            self._sieves[key, names] = Sieve(self._index[key], amount)
        return self._sieves[key, names]

    def _catch_up(self) -> None:
        index = self._index
        for bin in self.bins[self._indexed :]:
            index[_ALL].append(bin)
            index["group", bin.kind.group].append(bin)
            if bin.kind.staying:
                index["staying",].append(bin)
            if bin.kind.empty:
                index["empty",].append(bin)
            for name, amount in bin.free.items():
                if amount > 0:
                    index["resource", name].append(bin)
            for label, value in bin.kind.labels.items():
                index["label", label, value].append(bin)
        self._indexed = len(self.bins)


def _ways_to_look(want: Want) -> Iterator[list[_Key]]:
    """Each way is a list of keys that between them cover every bin that the want could use."""
    demand = want.demand
    required = [[each for each in one if not each.negated] for one in demand.shape.selectors]
    if required and all(required):
        yield [("label", one[0].key, value) for one in required for value in one[0].values]
    if demand.groups:
        yield [("group", name) for name in demand.groups]
    if demand.only:
        yield [("empty" if demand.only == "empty" else "staying",)]
    for name in want.needs:
        if not name.startswith(IMPLICIT):
            yield [("resource", name)]
    yield [_ALL]
