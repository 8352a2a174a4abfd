"""The two processes under test. Each is thrown away and made anew by a crash."""

import functools
from contextlib import suppress

from ray.autoscaler.node_launch_exception import NodeLaunchException
from ray.core.generated.autoscaler_pb2 import ClusterResourceState, NodeStatus

from kuberay_provider.objects.pod import HEAD
from kuberay_provider.provider import KubeRayNodeProvider
from kuberay_provider.scaler import Scaler
from kuberay_provider.scaling.removal import protected
from kuberay_provider.settings import Settings
from kuberay_provider.sidecar.reporting import Reporting
from kuberay_provider.sidecar.v2.autoscaler import V2Autoscaler
from tests.simulation.api import Crash
from tests.simulation.world import ANYWHERE, IDLE_TIMEOUT


def new_scaler(world, api, dry_run):
    settings = Settings(create_timeout=60, schedule_timeout=60, dry_run=dry_run)
    return Scaler(api, api, settings, clock=lambda: world.now)


class Core:
    """The real provider and scaler, under a model of Ray's v1 autoscaler."""

    def __init__(self, world, api, gcs, dry_run=False):
        self.world, self.gcs, self.dry_run = world, gcs, dry_run
        self.scaler = new_scaler(world, api, dry_run)
        self.provider = KubeRayNodeProvider({}, "c", self.scaler)

    def iterate(self):
        self.provider.non_terminated_nodes({})
        if not self.provider.safe_to_scale():
            return
        world, view = self.world, self.provider.view
        busy = {name for name in view.live if world.is_busy(name)}
        held = protected(view.live, view.cluster, view.steering.policies, busy)
        waiting = world.waiting.copy()
        for name in view.census:
            pods, limits = dict(view.workers.get(name, {})), view.shaped[name]
            for pod in list(pods.values()):
                hosts = [p for p in pods.values() if p is pod or p.replica == (pod.replica or 0)]
                if hosts and pod.name not in held | busy and self._may_go(hosts, len(pods), limits):
                    for host in hosts:
                        if (node := world.node_of(host.name)) and not self.dry_run:
                            self.gcs.drain_idle(node.id.hex(), "")
                        del pods[host.name]
                    self.provider.terminate_node(pod.name)
            free = sum(not (world.is_busy(p.name) or self._is_dead(p)) for p in pods.values())
            wanted = waiting[name] + waiting[ANYWHERE]
            launch = max(min(wanted - free, limits.max_workers - len(pods)), 0)
            waiting[ANYWHERE] = max(wanted - free - launch, 0) if waiting[ANYWHERE] else 0
            waiting[ANYWHERE] = min(waiting[ANYWHERE], world.waiting[ANYWHERE])
            if launch:
                with suppress(NodeLaunchException):
                    self.provider.create_node({}, {"ray-user-node-type": name}, launch)
        self.provider.post_process()

    def remembered(self):
        return len(self.scaler._memory.deletions) + len(self.provider._asks)

    def _is_dead(self, pod):
        true = self.world.pods.get(pod.name)
        mine = [node for node in self.world.nodes if node.pod == pod.name]
        ran = true and true.running and any(n.started_at >= true.started_at for n in mine)
        return bool(ran) and not any(node.alive for node in mine)

    def _may_go(self, hosts, count, limits):
        if any(map(self._is_dead, hosts)):
            return True
        nodes = [self.world.node_of(host.name) for host in hosts]
        idle = all(node and self.world.now - node.idle_since > IDLE_TIMEOUT for node in nodes)
        return idle and count - len(hosts) >= limits.min_workers


@functools.cache
def _reporting():
    return Reporting("simulation")


class Sidecar:
    """Our real v2 pass, with Ray's real reconciler and scheduler."""

    def __init__(self, world, api, gcs, dry_run=False):
        self.gcs = gcs
        self.scaler = new_scaler(world, api, dry_run)
        self.autoscaler = V2Autoscaler(self.scaler, gcs, _reporting())

    def iterate(self):
        self.scaler.read_cluster()
        self.autoscaler.run_pass(self.gcs.resource_state())

    def remembered(self):
        records = getattr(self.autoscaler, "_records", None)
        return len(self.scaler._memory.deletions) + len(records.instances.all() if records else ())


class Gcs:
    """Ray's side of the model. It judges every drain, since a drain cannot be undone."""

    def __init__(self, world):
        self.world = world
        self.drains = 0
        self.crash_after_drain = False

    def resource_state(self):
        world, state = self.world, ClusterResourceState()
        for node in world.nodes:
            group = node.pod.split("-")[0]
            is_head = group == HEAD
            head = {"CPU": world.head_cpus, "node:__internal_head__": 1}
            # With a resource that nothing uses, as in life, Ray would rather fill a pending pod.
            total = head if is_head else {"CPU": 1, group: 1, "object_store_memory": 1}
            status = NodeStatus.RUNNING if node.task else NodeStatus.IDLE
            used = _shape(node.task) if node.task else {}
            state.node_states.add(
                node_id=node.id,
                instance_id=node.pod,
                ray_node_type_name="headgroup" if is_head else group,
                status=status if node.alive else NodeStatus.DEAD,
                total_resources=total,
                available_resources={k: v for k, v in total.items() if k not in used},
                idle_duration_ms=0 if node.task else int((world.now - node.idle_since) * 1000),
            )
        for kind, count in (+world.waiting).items():
            state.pending_resource_requests.add(
                request={"resources_bundle": _shape(kind)}, count=count
            )
        one_cpu = {"resources_bundle": _shape(ANYWHERE)}
        if world.requested:
            constraint = state.cluster_resource_constraints.add()
            constraint.resource_requests.add(request=one_cpu, count=world.requested)
        if world.gang:
            state.pending_gang_resource_requests.add(details="pg", requests=[one_cpu] * world.gang)
        return state

    def drain_idle(self, node_id, message):
        node = self._node(node_id)
        for host in self.world.replica_of(self.world.pods[node.pod]):
            assert not self.world.is_busy(host.name) or host.name == node.pod, "a sibling is busy"
        return not node.task and self._stop(node)

    def stop_node(self, node_id):
        node = self._node(node_id)
        group = self.world.group(node.pod.split("-")[0])
        seen = {n.pod for n in self.world.nodes} | self.world.pods.keys()
        ever = sum(name.startswith(group["groupName"]) for name in seen)
        assert ever > group["maxReplicas"] * group["numOfHosts"], "stopped under the maximum"
        return self._stop(node)

    def start_times(self, node_ids):
        return {node.id: node.started_at for node in self.world.nodes if node.id in node_ids}

    def report(self, state, explanation):
        pass

    def _node(self, node_id):
        return next(node for node in self.world.nodes if node.id.hex() == node_id)

    def _stop(self, node):
        pod, annotations = self.world.pods[node.pod], self.world.document["metadata"]["annotations"]
        assert pod.kind != HEAD, "the head was drained"
        assert self.world.group(pod.group), "drained in a removed group, where none can be named"
        pause = annotations.get(f"kuberay-provider/pause.{pod.group}")
        assert pause not in ("scale-down", "all"), "drained while scale-down is paused"
        self.world.kill_node(node.pod)
        self.drains += 1
        if self.crash_after_drain:
            self.crash_after_drain = False
            raise Crash
        return True


def _shape(kind):
    return {"CPU": 1} if kind == ANYWHERE else {"CPU": 1, kind: 1}
