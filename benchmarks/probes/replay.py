"""A driver that submits a workload's tasks on time, and reports when each began and ended."""

import json
import time
from pathlib import Path

import ray

from benchmarks.probes import arguments, report


# By default a task with a GPU gets a new process, whose start is not in the workload.
@ray.remote(max_retries=-1, max_calls=0)
def work(seconds: float) -> tuple[float, float]:
    began = time.time()
    time.sleep(seconds)
    return began, time.time()


def main(tasks_file: str, go_file: str) -> None:
    ray.init()
    for node in ray.nodes():  # A worker that has been running has its processes.
        if cpus := int(node["Resources"].get("CPU", 0)):
            there = work.options(label_selector={"ray.io/node-id": node["NodeID"]})
            ray.get([there.remote(0.1) for _ in range(cpus)])
    print("connected")
    while not Path(go_file).exists():
        time.sleep(0.02)
    origin, results = time.time(), []
    for start, duration, resources, spread in json.loads(Path(tasks_file).read_text()):
        options = {
            "num_cpus": resources.pop("CPU", 0),
            "num_gpus": resources.pop("GPU", 0),
            "memory": resources.pop("memory", None),
            "scheduling_strategy": "SPREAD" if spread else "DEFAULT",
        }
        time.sleep(max(origin + start - time.time(), 0))
        results.append(work.options(**options, resources=resources).remote(duration))
    report(origin=origin, runs=ray.get(results))
    time.sleep(24 * 3600)  # The job outlives its tasks, as in the model.


if __name__ == "__main__":
    main(**arguments())
