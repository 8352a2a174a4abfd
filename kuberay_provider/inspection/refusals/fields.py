"""KubeRay's own fields, down to a group's, and the release that brought each."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from kuberay_provider.inspection.refusals.refusal import OLDEST, Release

NEWEST: Release = (1, 7)


class Level(NamedTuple):
    since: Mapping[Release, str]  # names, between spaces
    inner: Mapping[str, "Level"] = {}


_AUTOSCALER = Level(
    {
        OLDEST: "resources image imagePullPolicy securityContext idleTimeoutSeconds upscalingMode "
        "env envFrom volumeMounts",
        (1, 4): "version",
        (1, 7): "command args",
    }
)
_HEAD = Level(
    {
        OLDEST: "template rayStartParams headService enableIngress serviceType",
        (1, 5): "resources labels",
        (1, 7): "ingressOptions",
    }
)
_WORKERS = Level(
    {
        OLDEST: "template rayStartParams groupName replicas minReplicas maxReplicas numOfHosts "
        "idleTimeoutSeconds scaleStrategy suspend",
        (1, 5): "resources labels",
        (1, 7): "priority",
    }
)
_FAULT_TOLERANCE = Level(
    {
        OLDEST: "redisAddress redisUsername redisPassword externalStorageNamespace",
        (1, 7): "backend storage",
    }
)
_CLUSTER = Level(
    {
        OLDEST: "headGroupSpec workerGroupSpecs rayVersion suspend managedBy autoscalerOptions "
        "enableInTreeAutoscaling headServiceAnnotations gcsFaultToleranceOptions",
        (1, 5, 1): "authOptions",
        (1, 6): "upgradeStrategy",
        (1, 7): "historyServerOptions networkPolicy tlsOptions",
    },
    {
        "autoscalerOptions": _AUTOSCALER,
        "headGroupSpec": _HEAD,
        "workerGroupSpecs": _WORKERS,
        "gcsFaultToleranceOptions": _FAULT_TOLERANCE,
        "authOptions": Level({(1, 5, 1): "mode", (1, 6): "enableK8sTokenAuth secretName"}),
    },
)
_JOB = Level(
    {
        OLDEST: "rayClusterSpec clusterSelector activeDeadlineSeconds backoffLimit metadata jobId "
        "submitterPodTemplate submitterConfig submissionMode managedBy runtimeEnvYAML suspend "
        "entrypoint entrypointResources entrypointNumCpus entrypointNumGpus deletionPolicy "
        "ttlSecondsAfterFinished shutdownAfterJobFinishes",
        (1, 5): "deletionStrategy",
        (1, 6): "preRunningDeadlineSeconds",
    },
    {"rayClusterSpec": _CLUSTER},
)
_SERVICE = Level(
    {
        OLDEST: "rayClusterConfig serveConfigV2 serveService upgradeStrategy "
        "serviceUnhealthySecondThreshold deploymentUnhealthySecondThreshold "
        "excludeHeadPodFromServeSvc",
        (1, 5): "rayClusterDeletionDelaySeconds",
        (1, 6): "managedBy",
        (1, 7): "suspend",
    },
    {
        "rayClusterConfig": _CLUSTER,
        "upgradeStrategy": Level({OLDEST: "type", (1, 5): "clusterUpgradeOptions"}),
    },
)
_SPECS = {"RayCluster": _CLUSTER, "RayJob": _JOB, "RayService": _SERVICE}


def used_fields(document: Mapping[str, Any]) -> Iterator[tuple[str, Release | None]]:
    """Each field's path and first release, which is None if no release has it."""
    return _walk(document["spec"], _SPECS[document["kind"]], "spec")


def _walk(value: Any, level: Level, path: str) -> Iterator[tuple[str, Release | None]]:
    known = {name: since for since, names in level.since.items() for name in names.split()}
    for fields in value if isinstance(value, list) else [value]:
        for name, item in fields.items():
            # The CRD fills in a priority of 0, whichever operator runs.
            if item is not None and (name, item) != ("priority", 0):
                yield f"{path}.{name}", known.get(name)
                if name in level.inner:
                    yield from _walk(item, level.inner[name], f"{path}.{name}")
