"""Whole jobs in the model, to check that none stalls or is cut while its workers retire.

A job is a generator that takes one step a tick. Each piece of its work fills a worker.
"""

import itertools
import math
import random
from collections import Counter
from dataclasses import dataclass

from msgspec.structs import replace

from kuberay_provider.model import libraries
from kuberay_provider.model.pod import HEAD
from kuberay_provider.model.ray_state import TaskRun, shape_of
from kuberay_provider.model.work import OnDrain, Work
from tests.promises.api import Api
from tests.promises.autoscalers import Sidecar
from tests.promises.gcs import Gcs, needs_of
from tests.promises.world import ANYWHERE, World

TICK_S, SHUTDOWN_S, GRACE_S = 2, 20, 120
TASK = Work("task", on_drain=OnDrain.ENDS)
REPLICA = Work("actor", name=libraries.REPLICA_NAME, phase="starting", shutdown_timeout=SHUTDOWN_S)


@dataclass(eq=False)
class Piece:
    job: "Job"
    work: Work | None  # None for a stored result, which no raylet lists
    needs: str | None  # the kind of worker that it fills, if it fills one
    node: object = None
    since: float = 0.0


class Job:
    def __init__(self, world, script):
        self.world, self.name, self.steps = world, script.__name__, script(self)
        self.request_s = 0

    def submit(self, work, needs="a"):
        identified = replace(work, id=str(next(self.world.ids)), shape=shape_of(needs_of(needs)))
        self.world.pieces.append(piece := Piece(self, identified, needs))
        return piece

    def start(self, work, needs="a", ticks=0):
        piece = self.submit(work, needs)
        while not piece.node:
            yield
        yield from range(ticks)
        return piece

    def end(self, piece):
        self.world.pieces.remove(piece)
        if piece.work and piece.work.kind == "task":
            times = piece.since, self.world.now
            self.world.runs.append(TaskRun(piece.work.id, "", "task", needs_of("a"), *times))
        if piece.node and piece.needs:
            piece.node.task, piece.node.idle_since = None, self.world.now


def slow_actor(job):
    actor = yield from job.start(Work("actor", on_drain=OnDrain.STAYS, phase="starting"), ticks=20)
    actor.work = replace(actor.work, phase="running")
    yield from range(20)
    job.end(actor)


def placement_group(job):
    bundle = yield from job.start(Work("bundle"))
    for _ in range(40):
        yield
        while bundle.node.draining:  # which takes no task, even for its own bundle
            yield
    job.end(bundle)


def nested(job):
    parent = yield from job.start(replace(TASK, waits=True))
    for _ in range(8):
        job.end((yield from job.start(TASK, ticks=4)))
    job.end(parent)


def chain(job):
    before = None
    for _ in range(10):
        piece = yield from job.start(TASK, ticks=4)
        job.world.pieces.append(result := Piece(job, None, None, piece.node))
        for each in filter(None, (piece, before)):
            job.end(each)
        before = result
    job.end(before)


def owned_result(job):
    task = yield from job.start(TASK, ticks=2)
    job.world.pieces.append(
        owner := Piece(job, Work("owner", on_drain=OnDrain.ENDS), None, task.node)
    )
    job.end(task)
    yield from range(40)
    job.end(owner)


def serve(job):
    """One replica, which Serve replaces first and stops at the latest before a drain's deadline."""
    asked = replace(REPLICA, deployment=f"app:{id(job)}")
    serving, new = None, job.submit(asked, ANYWHERE)
    for _ in range(90):
        if new and new.node and new.node.draining:
            job.end(new)
            new = job.submit(asked, ANYWHERE)
        if serving and serving.node.draining and not new:
            new = job.submit(asked, ANYWHERE)
        is_ready = new and new.node and job.world.now >= new.since + 3 * TICK_S
        deadline = job.world.deadlines.get(serving.node.id, math.inf) if serving else math.inf
        if serving and (is_ready or job.world.now >= deadline - SHUTDOWN_S):
            if job.world.is_voluntary(job.world.pods[serving.node.pod]):
                assert job.request_s <= SHUTDOWN_S, "a request was cut off"
                assert is_ready, "a deployment was left with no replica"
            assert is_ready or job.world.is_short, "a spot warning became an outage"
            serving = job.end(serving)
        if is_ready:
            serving, new = new, None
            serving.work = replace(serving.work, phase="running")
        yield
    for each in filter(None, (serving, new)):
        job.end(each)


def serve_long_requests(job):
    job.request_s = 75
    yield from serve(job)


SCRIPTS = slow_actor, placement_group, nested, chain, owned_result, serve, serve_long_requests


class JobWorld(World):
    def __init__(self):
        self.pieces, self.jobs, self.runs, self.deadlines = [], [], [], {}
        self.ids, self.is_short = itertools.count(), False
        super().__init__()

    def on(self, node):
        return [piece for piece in self.pieces if piece.node is node]

    def place_tasks(self):
        for piece in (each for each in self.pieces if not each.node):
            for node in self.nodes:
                pod = self.pods.get(node.pod)
                fits = pod and pod.kind != HEAD and piece.needs in (pod.group, ANYWHERE)
                if fits and node.alive and not (node.task or node.draining or piece.node):
                    piece.node, piece.since, node.task = node, self.now, piece.needs
        self.waiting = Counter(piece.needs for piece in self.pieces if not piece.node)
        self.note_peak()

    def run_raylets(self):
        """A draining raylet exits once it has no task, hold or object, whatever it owns."""
        for node in self.nodes:
            node.held = node.id.hex() in self.holds_wanted and (node.held or not node.draining)
            node.result = "stored" if any(not piece.work for piece in self.on(node)) else None
            if node.alive and node.draining and not (node.task or node.held or node.result):
                self.kill_node(node.pod)

    def kill_node(self, name):
        if node := self.node_of(name):
            node.alive, node.task = False, None
            for job in {piece.job for piece in self.on(node)}:
                assert not self.is_voluntary(self.pods[name]), f"a job lost work: {job.name}"
                self.drop(job)

    def drop(self, job):
        self.jobs.remove(job)
        for piece in [each for each in self.pieces if each.job is job]:
            job.end(piece)

    def evict(self, name):
        """Give a pod a spot warning, and leave its group with no more machines."""
        self.change(name, deletion_deadline=self.now + GRACE_S)
        self.no_capacity.add(self.pods[name].group)
        self.ever_due.add(name)

    def finish_deletions(self):
        self.held_by_finalizer = {
            pod.name
            for pod in self.workers()
            if pod.terminating and self.node_of(pod.name) and self.now < pod.deletion_deadline
        }
        super().finish_deletions()


class JobGcs(Gcs):
    def _on(self, node, inspected):
        def judged(piece):
            if not piece.work.deployment:
                return piece.work
            return libraries.judged_replica(piece.work, [piece.job.request_s])

        listed = (piece for piece in self.world.on(node) if piece.work)
        return [judged(it) for it in listed if inspected or it.work.kind in ("actor", "bundle")]

    def recent_tasks(self, limit):
        return self.world.runs[-limit:]

    def drain_idle(self, node_id, message):
        has_objects = self._judged(node_id).result
        return not has_objects and super().drain_idle(node_id, message)

    def drain(self, node_id, message, deadline):
        self.world.deadlines[bytes.fromhex(node_id)] = deadline or math.inf
        return super().drain(node_id, message, deadline)


def run_jobs(seed):
    """Run a few jobs in a group with little or no room to spare, and retire their workers."""
    dice, world = random.Random(seed), JobWorld()
    api = Api(world, watching=False)
    api.judges_overshoot = False  # Replacements, spares and warm workers are all wanted here.
    gcs = JobGcs(world, api)
    world.jobs = [Job(world, script) for script in dice.choices(SCRIPTS, k=dice.randint(1, 3))]
    needed = len(world.jobs) + sum(job.name == "nested" for job in world.jobs)
    world.group("a")["maxReplicas"] = needed + dice.choice((0, 0, 1))
    world.group("b")["maxReplicas"], world.group("m")["maxReplicas"] = dice.choice((0, 4)), 0
    world.is_short = not world.group("b")["maxReplicas"]
    settings = dice.choice(({}, {"optimize": "balanced"}, {"optimize": "cost", "spot.a": "true"}))
    settings |= {"price.a": "1", "price.b": dice.choice(("0.5", "2"))}
    settings |= dice.choice(({}, {"max-age": "30"}, {"max-age": "1", "disruption-budget": "9"}))
    annotations = world.document["metadata"]["annotations"]
    annotations |= {f"kuberay-provider/{key}": value for key, value in settings.items()}
    sidecar, warning_at = Sidecar(world, api, gcs), dice.randrange(200)

    def tick():
        world.now += TICK_S
        for job in list(world.jobs):
            if next(job.steps, "ended") == "ended":
                world.drop(job)
        for stage in (world.run_raylets, world.place_tasks, sidecar.iterate, world.run_operator):
            stage()
        for stage in (world.finish_deletions, world.start_containers, world.join_ray):
            stage()

    for number in range(600):
        pods = [pod for pod in world.workers() if world.is_busy(pod.name)]
        if pods and number < 60 and dice.random() < 0.1:
            world.change(dice.choice(pods).name, drain=True)
        if pods and number == warning_at < 60:
            world.evict(dice.choice(pods).name)
        if number == warning_at + 60:
            world.no_capacity.clear()
        if number < 60 and dice.random() < 0.02:
            sidecar = Sidecar(world, api, gcs)
        tick()
        if not world.jobs:
            break
    assert not world.jobs, f"a job stalls: {[job.name for job in world.jobs]}"
    world.no_capacity.clear()
    for _ in range(40):
        world.now += 60
        tick()
    assert not (world.workers() or world.holds_wanted), "a worker leaked"
