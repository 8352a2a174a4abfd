"""Workers that short bursts of tasks ask for, at several values of `scale-up-delay`.

The head runs each burst itself, and workers never finish pulling their image, as they would not in
so short a time. So every worker that is asked for is overshoot.
"""

import time

from benchmarks.documents import CLUSTER
from benchmarks.jobs import all_gone, lifetimes, start
from benchmarks.results import OURS, Table
from kuberay_provider.sandbox import Behaviour, Sandbox, builders
from kuberay_provider.sandbox.real_apiserver import RealApiServer

TASK_S = 0.25
BURSTS_S = (0.5, 3)
LOAD_REPORT_S = 1.5  # after this, Ray's report of a burst that has ended is gone


def measure(server: RealApiServer, quick: bool) -> list[Table]:
    group = builders.worker_group("workers", max_replicas=50)
    cluster = builders.raycluster(CLUSTER, group, idle_timeout=1)
    cluster["spec"]["headGroupSpec"]["rayStartParams"]["num-cpus"] = "1"
    asked: dict[float, dict[str, float]] = {burst: {} for burst in BURSTS_S}
    first_pod = {}
    with Sandbox(server, workers=Behaviour.PULLING) as sandbox, lifetimes(sandbox) as times:
        sandbox.apply(cluster)
        driver = start(sandbox, OURS)

        def run_and_settle(tasks: int) -> None:
            times.clear()
            driver.run(tasks, TASK_S)
            time.sleep(LOAD_REPORT_S)
            sandbox.wait_for(lambda: all_gone(times), what="the workers to go")

        run_and_settle(1)  # starts the head's worker process
        for delay in (0, 5) if quick else (0, 1, 2, 5):
            name, setting = f"Delay {delay} s", {"kuberay-provider/scale-up-delay": str(delay)}
            change = {"metadata": {"annotations": setting}}
            sandbox.admin.patch("rayclusters", sandbox.namespace, CLUSTER, change)
            time.sleep(1)  # the sidecar reads the RayCluster once a second
            for burst in BURSTS_S:
                began = time.monotonic()
                run_and_settle(round(burst / TASK_S))
                asked[burst][name] = len(times)
            if times:
                first_pod[name] = min(created for created, _ in times.values()) - began

    table = Table("Overshoot on short tasks")
    for burst, figures in asked.items():
        table.add(f"Workers asked for by {round(burst / TASK_S)} tasks of {TASK_S} s", "", figures)
    table.add("Time from the longer burst to its first pod", "s", first_pod)
    return [table]
