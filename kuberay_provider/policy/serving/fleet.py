"""Where each deployment's replicas are, and how many of them one loss of spot machines may take.

Spot groups fail whole, and some fail together. So no group may hold more than three fifths of a
deployment, and neither may a set of groups that have lately been lost together. By default Serve
runs its replicas at two fifths of what they can take, so the rest answer while replacements start.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence, Set
from itertools import product
from typing import NamedTuple

from kuberay_provider.model.libraries import is_replica
from kuberay_provider.model.ray_state import Shape
from kuberay_provider.policy.facts import Facts
from kuberay_provider.policy.replicas import Replica

REMEMBERED_S = 86400.0
_SHARE = 0.6
_TOLERANCE = 0.05  # of a deployment, above that share: Serve scales down with no regard for groups


class Outage(NamedTuple):
    """Spot groups that were lost before the first one's replacements could start."""

    groups: frozenset[str]
    at: float


def note_outages(
    known: Sequence[Outage], lost: Collection[str], now: float, start_time: float
) -> Sequence[Outage]:
    """Return the last day's outages, with the groups that have just lost workers."""
    if lost and known and now < known[-1].at + start_time:
        return (*known[:-1], Outage(known[-1].groups.union(lost), known[-1].at))
    recent = [each for each in known if now < each.at + REMEMBERED_S]
    return (*recent, Outage(frozenset(lost), now)) if lost else recent


class Fleet:
    def __init__(
        self, facts: Facts, hosts: Iterable[Replica], outages: Sequence[Outage], homes: Set[str]
    ) -> None:
        self.placed: defaultdict[str, Counter[str]] = defaultdict(Counter)  # by deployment, group
        self.shapes: dict[str, Shape] = {}  # by deployment
        self.shrinking: set[str] = set()  # the deployments that Serve is scaling down
        self.homes: set[str] = set()  # the workers that Serve is leaving or has left by choice
        self.young = Counter[Shape]()  # the replicas and their bundles that are under a day old
        leaving, starting, day_ago = Counter[str](), Counter[str](), facts.now - REMEMBERED_S
        for home in hosts:
            # A stopped replica's proxy and bundles outlast it for a while.
            if home.name in homes and all(it.is_proxy or it.kind == "bundle" for it in home.work):
                self.homes.add(home.name)
            for work in home.work:
                if work.deployment and work.shape.resources:
                    self.shapes[work.deployment] = work.shape
                    self.young[work.shape] += (work.started_at or -math.inf) > day_ago
                if not is_replica(work):
                    continue
                if home.terminating or not home.serves:
                    leaving[work.deployment] += work.phase != "stopping"
                elif work.phase == "stopping":
                    self.shrinking.add(work.deployment)
                    self.homes.add(home.name)
                else:
                    self.placed[work.deployment][home.group.name] += 1
                    starting[work.deployment] += work.phase == "starting"
        waiting = list(filter(is_replica, facts.unplaced))
        self.shapes = {it.deployment: it.shape for it in waiting} | self.shapes
        # Serve may have yet to ask for a successor to a replica on a draining worker.
        self.unplaced = Counter(each.deployment for each in waiting) | (leaving - starting)
        self.sizes = self.unplaced + Counter({d: it.total() for d, it in self.placed.items()})
        settings = {name: group.settings for name, group in facts.groups.items()}
        self.spot = [name for name, it in settings.items() if it.spot and it.optimize != "off"]
        together = {each.groups for each in outages if len(each.groups) > 1}
        self.risks = [*(frozenset({name}) for name in self.spot), *together]

    def room(self, deployment: str, risk: frozenset[str]) -> int:
        """Return how many more of a deployment's replicas these groups may hold."""
        placed = self.placed[deployment]
        return round(self.sizes[deployment] * _SHARE) - sum(placed[name] for name in risk)

    def has_room(self, deployments: Iterable[str], source: str, target: str) -> bool:
        """Return whether replicas of these deployments may move from one group to another."""
        return all(
            self.room(deployment, risk) >= count
            for deployment, count in Counter(deployments).items()
            for risk in self.risks
            if target in risk and source not in risk
        )

    def exposed(self, deployments: Iterable[str], group: str) -> frozenset[str]:
        """Return the groups that, together with this one, hold too much of a deployment."""
        risks = [risk for risk in self.risks if group in risk]
        pairs = product(deployments, risks)
        over = (risk for it, risk in pairs if -self.room(it, risk) > self.sizes[it] * _TOLERANCE)
        return frozenset().union(*over)
