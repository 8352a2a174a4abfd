"""The CPU time of a whole v2 pass, ours and Ray's, as the cluster grows."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks.fleet import Fleet
from benchmarks.made_up import cluster_state
from benchmarks.peers import Peers
from benchmarks.results import OURS, Table, times_less
from kuberay_provider.sandbox import Sandbox
from kuberay_provider.sandbox.real_apiserver import RealApiServer

RAY = "Ray"
BUSY, BURST, PENDING = "All busy", "A burst", "All pending"
JUDGED_SIZES = (1000, 5000)


def measure(server: RealApiServer, quick: bool) -> list[Table]:
    table = Table("CPU of a whole v2 pass")
    sizes = (100, 200) if quick else (200, *JUDGED_SIZES)
    # Ray's passes over pending pods take as long as all the rest, so they get the second core.
    with Sandbox(server, operator=False) as sandbox, ThreadPoolExecutor(1) as second_core:
        pending = second_core.submit(list, _costs(server, sandbox, PENDING, sizes))
        costs = {work: list(_costs(server, sandbox, work, sizes)) for work in (BUSY, BURST)}
        costs[PENDING] = pending.result()
    for work, results in costs.items():
        for size, ours, rays in results:
            figures = {OURS: ours["pass"], RAY: rays["pass"]}
            for peer, cost in figures.items():
                table.curves.setdefault((work, peer), {})[size] = cost
            verdict = times_less(10, *figures.values()) if size in JUDGED_SIZES else None
            figures["Ray's reconciler alone"] = rays["reconciler"]
            table.add(f"{work}, {size:,} workers", "ms", figures, verdict)
    return [table]


def _costs(
    server: RealApiServer, sandbox: Sandbox, work: str, sizes: tuple[int, ...]
) -> Iterator[tuple[int, dict[str, float], dict[str, float]]]:
    before, during = sandbox.directory / f"before {work}", sandbox.directory / f"during {work}"
    with Fleet(server) as fleet:
        peers = Peers(sandbox, fleet.namespace, fleet.head)
        for size in sizes:
            fleet.grow_to(0 if work == BURST else size, running=work == BUSY)
            busy, tasks = (fleet.workers, 0) if work == BUSY else ([], size)
            before.write_bytes(cluster_state(fleet.head, busy=busy))
            during.write_bytes(cluster_state(fleet.head, busy=busy, waiting_tasks=tasks))
            results = []
            for peer in (OURS, RAY):
                fleet.set_replicas(len(fleet.workers))
                repeats = 5 if peer == OURS and work != BURST else 1  # a burst happens once
                files = {"before": str(before), "during": str(during)}
                results.append(peers.probe("passes", peer=peer, repeats=repeats, **files))
            ours, rays = results
            assert ours["replicas"] == size, f"{work} at {size} ended at {ours['replicas']}"
            yield size, ours, rays
