"""A RayCluster and pods with as much in them as KubeRay, the kubelet and a user put there."""

from kuberay_provider.sandbox import builders
from kuberay_provider.sandbox.builders import Document

CLUSTER, GROUP = "bench", "workers"
WORKER_CPUS, WORKER_MEMORY = 4, 16 * 2**30
IMAGE = "rayproject/ray:latest-py311-cpu"
HEAD_SERVICE = f"{CLUSTER}-head-svc.default.svc.cluster.local"
_LIMITS = {"cpu": str(WORKER_CPUS), "memory": "16Gi"}
_TOKEN_MOUNT = {"name": "api-access", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}


def raycluster() -> Document:
    group = builders.worker_group(GROUP, max_replicas=20_000, cpu=None, limits=_LIMITS)
    cluster = builders.raycluster(CLUSTER, group, idle_timeout=3600)
    for spec in (group, cluster["spec"]["headGroupSpec"]):
        container = spec["template"]["spec"]["containers"][0]
        container.update(image=IMAGE, volumeMounts=[{"name": "logs", "mountPath": "/tmp/ray"}])
        container["resources"] = {"limits": _LIMITS, "requests": _LIMITS}
        spec["template"]["spec"]["volumes"] = [{"name": "logs", "emptyDir": {}}]
    return cluster


def pod(name: str, group: str, cluster_uid: str) -> Document:
    labels = {
        "app.kubernetes.io/created-by": "kuberay-operator",
        "app.kubernetes.io/name": "kuberay",
        "ray.io/identifier": f"{CLUSTER}-worker",
        "ray.io/is-ray-node": "yes",
    }
    token = {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}}
    authority = {"configMap": {"name": "kube-root-ca.crt"}}
    document = builders.pod(
        CLUSTER,
        group,
        name,
        labels=labels,
        restartPolicy="Never",
        serviceAccountName="default",
        initContainers=[_container("wait-gcs-ready", _wait_for_gcs())],
        containers=[_ray_container()],
        volumes=[
            {"name": "logs", "emptyDir": {}},
            {"name": "shared-mem", "emptyDir": {"medium": "Memory", "sizeLimit": "16Gi"}},
            {"name": "api-access", "projected": {"sources": [token, authority]}},
        ],
    )
    owner = {"apiVersion": "ray.io/v1", "kind": "RayCluster", "name": CLUSTER, "uid": cluster_uid}
    document["metadata"]["ownerReferences"] = [{**owner, "controller": True}]
    return document


def running(container_id: str) -> Document:
    status = builders.running()
    (ray,) = status["containerStatuses"]
    ray.update(image=IMAGE, imageID=f"{IMAGE}@sha256:{'5e' * 32}", started=True)
    ray["containerID"] = f"containerd://{container_id}"
    waited = {"terminated": {"exitCode": 0, "reason": "Completed"}}
    status["initContainerStatuses"] = [{**ray, "name": "wait-gcs-ready", "state": waited}]
    status["conditions"] += [
        {"type": kind, "status": "True", "lastTransitionTime": builders.timestamp()}
        for kind in ("PodReadyToStartContainers", "Initialized", "ContainersReady")
    ]
    return status | {"hostIP": "127.0.0.1", "startTime": builders.timestamp()}


def _wait_for_gcs() -> str:
    return f"until ray health-check --address {HEAD_SERVICE}:6379; do sleep 5; done"


def _ray_container() -> Document:
    start = (
        f"ulimit -n 65536; ray start --address={HEAD_SERVICE}:6379 --block "
        f"--memory={WORKER_MEMORY} --metrics-export-port=8080 --num-cpus={WORKER_CPUS}"
    )
    check = "wget -q -O- http://localhost:52365/api/local_raylet_healthz | grep success"
    probe = {"exec": {"command": ["bash", "-c", check]}, "initialDelaySeconds": 30}
    container = _container(builders.RAY_CONTAINER, start)
    container["env"].append({"name": "KUBERAY_GEN_RAY_START_CMD", "value": start})
    ports = [{"name": "metrics", "containerPort": 8080}]
    return container | {"livenessProbe": probe, "readinessProbe": probe, "ports": ports}


def _container(name: str, script: str) -> Document:
    values = {
        "FQ_RAY_IP": HEAD_SERVICE,
        "RAY_IP": f"{CLUSTER}-head-svc",
        "RAY_PORT": "6379",
        "RAY_ADDRESS": f"{HEAD_SERVICE}:6379",
        "RAY_USAGE_STATS_KUBERAY_IN_USE": "1",
        "RAY_DASHBOARD_ENABLE_K8S_DISK_USAGE": "1",
    }
    fields = {
        "RAY_CLUSTER_NAME": "metadata.labels['ray.io/cluster']",
        "RAY_CLUSTER_NAMESPACE": "metadata.namespace",
        "RAY_CLOUD_INSTANCE_ID": "metadata.name",
        "RAY_NODE_TYPE_NAME": "metadata.labels['ray.io/group']",
    }
    env: list[Document] = [{"name": key, "value": value} for key, value in values.items()]
    env += [{"name": k, "valueFrom": {"fieldRef": {"fieldPath": v}}} for k, v in fields.items()]
    return {
        "name": name,
        "image": IMAGE,
        "command": ["/bin/bash", "-c", "--"],
        "args": [script],
        "env": env,
        "resources": {"limits": _LIMITS, "requests": _LIMITS},
        "volumeMounts": [
            {"name": "logs", "mountPath": "/tmp/ray"},
            {"name": "shared-mem", "mountPath": "/dev/shm"},
            _TOKEN_MOUNT,
        ],
    }
