"""Random clusters and demand. Few distinct values, so that ties and near misses are common."""

from ray._raylet import IMPLICIT_RESOURCE_PREFIX
from ray.core.generated.common_pb2 import LabelSelectorOperator
from ray.core.generated.instance_manager_pb2 import Instance
from tests.fast import builders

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
    {"CPU": 0.3},
    {"CPU": 1, "GPU": 0},
    {"CPU": 1, "memory": 3},
    {"GPU": 1},
    {"CPU": 1, "GPU": 0.5},
    {"CPU": 1, "slot": 1, "memory": 1},
    {"CPU": 64},
    {"node:2": 0.4},
    {"CPU": 1, IMPLICIT_RESOURCE_PREFIX + "replica": 0.5},
    {},
]
SELECTORS = [
    *[None] * 8,
    [[("zone", IN, ["a"])]],
    [[("zone", NOT_IN, ["a"])]],
    [[("zone", IN, ["b"])], [("zone", IN, ["a", "c"])]],
    [[("ray.io/node-id", IN, [f"{3:056x}"])]],
    [[("ray.io/node-id", NOT_IN, [f"{1:056x}"]), ("zone", NOT_IN, ["c"])]],
]
STATUSES = [
    *[Instance.RAY_RUNNING] * 7,
    *[Instance.ALLOCATED] * 2,
    Instance.QUEUED,
    Instance.REQUESTED,
    Instance.RAY_STOP_REQUESTED,
    Instance.TERMINATING,
]


def random_request(random):
    types = [_node_type(random, f"group{n}") for n in range(random.randint(1, 3))]
    head = builders.node_type("head", {"CPU": random.choice([0, 2])}, most=1)
    workers = [_worker(random, n, random.choice(types)) for n in range(1, random.randint(1, 11))]
    shapes = random.sample(SHAPES, random.randint(1, 4))

    def demand(kinds):
        return [
            builders.tasks(random.randint(1, 9), random.choice(shapes), random.choice(SELECTORS))
            for _ in range(kinds)
        ]

    def availabilities():
        return {each.name: random.choice([0.2, 1.0]) for each in types if random.random() < 0.3}

    return builders.request(
        [head, *types],
        [builders.instance(0, head), *workers],
        demand=demand(random.randint(0, 3)),
        constraint=demand(random.choice([0, 0, 1, 2])),
        gangs=[_gang(random, shapes) for _ in range(random.choice([0, 0, 1, 2, 5]))],
        max_num_nodes=random.choice([None, None, None, 6, 12]),
        disable_launch_config_check=random.random() < 0.9,
        cloud_resource_availabilities=availabilities(),
        recoverable_resource_availabilities=availabilities(),
    )


def _node_type(random, name):
    return builders.node_type(
        name,
        random.choice(MACHINES),
        least=random.choice([0, 0, 0, 1, 2]),
        most=random.choice([2, 4, 20, 20]),
        labels=random.choice([{}, {"zone": "a"}, {"zone": "b"}]),
        priority=random.choice([0, 0, 1]),
        idle_timeout_s=random.choice([None, None, 1000]),
        launch_config_hash=random.choice(["", "", "changed"]),
    )


def _worker(random, number, config):
    used = random.choice(
        [
            {},
            {},
            {},
            {"CPU": 1},
            {"CPU": 2, "memory": 1},
            {"object_store_memory": 500},
            config.resources,
        ]
    )
    return builders.instance(
        number,
        config,
        random.choice(STATUSES),
        used=used,
        idle_ms=0 if used else random.choice([10, 90_000, 90_000, 95_000]),
        labels={f"_PG_{random.randrange(6)}": ""} if random.random() < 0.2 else None,
    )


def _gang(random, shapes):
    return builders.gang(
        random.randrange(6),
        random.choices(shapes, k=random.randint(1, 4)),
        random.choice([None, builders.SPREAD, builders.PACK]),
        random.choice(SELECTORS),
    )
