"""A Ray driver: `python driver.py DIRECTORY KIND ARGUMENTS`, with the arguments in JSON.

Each piece of work leaves a file named `<piece>.<pod>.<attempt>.started` in the directory, and a
task that ends leaves a `.done` too. So a test sees every attempt, even one that was cut short.
"""

import itertools
import json
import os
import secrets
import sys
import time
from pathlib import Path

import ray
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

DIRECTORY = Path(sys.argv[1])


def mark_start(piece):
    mark = (
        DIRECTORY / f"{piece}.{os.environ['RAY_CLOUD_INSTANCE_ID']}.{secrets.token_hex(4)}.started"
    )
    mark.touch()
    return mark


def is_released():
    return (DIRECTORY / "released").exists()


def await_release():
    while not is_released():
        time.sleep(0.1)


@ray.remote(max_retries=0)
def task(piece, work):
    mark = mark_start(piece)
    work()
    mark.with_suffix(".done").touch()
    return piece


@ray.remote
class Actor:
    def __init__(self, piece):
        mark_start(piece)

    def ping(self):
        pass


def tasks(count):
    """One-CPU tasks that run until released. One that is interrupted fails the job."""
    ray.get([task.remote(piece, await_release) for piece in range(count)])


def actors(options):
    """An actor for each of `options`, until released. One that has died fails the job."""
    handles = [Actor.options(**own).remote(piece) for piece, own in enumerate(options)]
    await_release()
    ray.get([handle.ping.remote() for handle in handles])


def bundles(strategy, shapes):
    """A placement group that runs one short task in each bundle, and is then held unused."""
    group = placement_group(shapes, strategy)
    for piece in range(len(shapes)):
        placed = PlacementGroupSchedulingStrategy(group, placement_group_bundle_index=piece)
        ray.get(task.options(scheduling_strategy=placed).remote(piece, lambda: None))
    await_release()
    remove_placement_group(group)


def waves(shapes):
    """Until released, a wave of tasks for each (count, seconds) in turn. They are retried."""
    pieces = itertools.count()
    for count, seconds in itertools.cycle(shapes):
        wave = list(itertools.islice(pieces, count))
        retried = task.options(max_retries=-1)
        assert ray.get([retried.remote(n, lambda s=seconds: time.sleep(s)) for n in wave]) == wave
        if is_released():
            return


if __name__ == "__main__":
    ray.init()
    kinds = {kind.__name__: kind for kind in (tasks, actors, bundles, waves)}
    kinds[sys.argv[2]](**json.loads(sys.argv[3]))
