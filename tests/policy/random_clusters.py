"""Random clusters and demand. Few distinct values, so that ties and near misses are common."""

from msgspec.structs import replace
from ray._raylet import IMPLICIT_RESOURCE_PREFIX
from ray.core.generated.autoscaler_pb2 import GetClusterResourceStateReply
from ray.core.generated.common_pb2 import LabelSelectorOperator

from kuberay_provider.ray_internals.state import Poll
from tests.policy import rays_requests
from tests.policy.builders import A_HEAD, facts, group, pending, running

IN = LabelSelectorOperator.LABEL_OPERATOR_IN
NOT_IN = LabelSelectorOperator.LABEL_OPERATOR_NOT_IN
MACHINES = [
    {"CPU": 4},
    {"CPU": 4},
    {"CPU": 2, "memory": 8},
    {"CPU": 8, "memory": 32},
    {"CPU": 4, "GPU": 1, "memory": 16},
    {"CPU": 8, "GPU": 4, "memory": 16, "slot": 3},
    {"CPU": 3, "GPU": 0, "slot": 1},
]
SHAPES = [
    {"CPU": 1},
    {"CPU": 1},
    {"CPU": 2},
    {"CPU": 4},
    {"CPU": 0.25},
    {"CPU": 1, "GPU": 0},
    {"CPU": 1, "memory": 3},
    {"GPU": 1},
    {"CPU": 1, "GPU": 0.5},
    {"CPU": 1, "slot": 1, "memory": 1},
    {"CPU": 64},
    {"node:g0-1": 0.5},
    {"CPU": 1, IMPLICIT_RESOURCE_PREFIX + "replica": 0.5},
    {},
]
SELECTORS = [
    *[None] * 8,
    [[("zone", IN, ["a"])]],
    [[("zone", NOT_IN, ["a"])]],
    [[("zone", IN, ["b"])], [("zone", IN, ["a", "c"])]],
    [[("ray.io/node-id", IN, ["g0-0"])]],
    [[("ray.io/node-id", NOT_IN, ["g1-0"]), ("zone", NOT_IN, ["c"])]],
]


def random_cluster(random, *, most_workers=4, scale=1, priorities=True):
    """Our facts, and the GCS's message that their demand was read from."""
    groups = [
        _group(random, f"g{n}", most_workers, scale, priorities)
        for n in range(random.randint(1, 3))
    ]
    shapes = random.sample(SHAPES, random.randint(1, 4))

    def demand(kinds):
        return [
            rays_requests.tasks(
                random.randint(1, 9 * scale), random.choice(shapes), random.choice(SELECTORS)
            )
            for _ in range(kinds)
        ]

    reply = GetClusterResourceStateReply()
    message = reply.cluster_resource_state
    message.pending_resource_requests.extend(demand(random.randint(0, 3)))
    if requested := demand(random.choice([0, 0, 1, 2])):
        message.cluster_resource_constraints.add().resource_requests.extend(requested)
    gangs = (_gang(random, n, shapes) for n in range(random.choice([0, 0, 1, 2, 5])))
    message.pending_gang_resource_requests.extend(gangs)
    poll, cpus = Poll(reply.SerializeToString()), {"CPU": random.choice([0, 2])}
    head = replace(A_HEAD, nodes=(replace(A_HEAD.nodes[0], total=cpus, free=cpus),))
    read = {name: getattr(poll.state, name) for name in ("tasks", "gangs", "requested")}
    return facts(*groups, head=head, **read), poll.raw


def _group(random, name, most_workers, scale, priorities):
    resources = random.choice(MACHINES)
    labels = random.choice([{}, {"zone": "a"}, {"zone": "b"}])
    count = random.randint(0, most_workers)
    workers = [_worker(random, f"{name}-{n}", resources, labels) for n in range(count)]
    owed = random.choice([0, 0, 0, 1, 2])
    return group(
        name,
        resources,
        *workers,
        owed=owed,
        most=count + owed + random.choice([0, 2, 20, 20]) * scale,
        labels=labels,
        priority=random.choice([0, 0, 1]) * priorities,
    )


def _worker(random, name, resources, labels):
    """A running one has its own `node:` resource, id label and object store, as in life."""
    if random.random() < 0.25:
        return pending(name)
    total = {**resources, f"node:{name}": 1, "object_store_memory": 1000}
    used = random.choice(
        [{}, {}, {"CPU": 1}, {"CPU": 2, "memory": 1}, {"object_store_memory": 500}, resources]
    )
    labels = {**labels, "ray.io/node-id": name}
    if random.random() < 0.2:
        labels[f"_PG_{random.randrange(5)}"] = ""
    worker = running(name, total, used, idle_for=random.choice([1, 90, 95]), labels=labels)
    free = {key: amount for key, amount in worker.nodes[0].free.items() if amount > 0}
    return replace(worker, nodes=(replace(worker.nodes[0], free=free),))


def _gang(random, number, shapes):
    return rays_requests.gang(
        number,
        random.choices(shapes, k=random.randint(1, 4)),
        random.choice([None, rays_requests.SPREAD, rays_requests.PACK]),
        random.choice(SELECTORS),
    )
