"""Switch our sidecar into a cluster, and out again.

Both work on a `Head`: the four fields that matter, side by side as in KubeRay's Helm values.
What switching in replaces is noted in the init container, so that switching out restores it even
after the manifest has been through the API server or another formatter.
"""

import json
import re
from copy import deepcopy
from typing import Any

from kuberay_provider.errors import ProviderError

Head = dict[str, Any]

NAME = "kuberay-provider"  # of the init container and of the volume
HOME = "/opt/kuberay-provider"
RUN = f"{HOME}/bin/kuberay-provider run"
_FLAGS = "--cluster-name $(RAY_CLUSTER_NAME) --cluster-namespace $(RAY_CLUSTER_NAMESPACE)"
START_VARIABLE = "KUBERAY_GEN_AUTOSCALER_START_CMD"
_STOCK_COMMAND = re.compile(
    rf"\$(?:{START_VARIABLE}\b|\{{{START_VARIABLE}\}}|\({START_VARIABLE}\))"
    r"|(?P<bare>(?:/[\w./-]{0,200}/|\b)ray +kuberay-autoscaler)"
)
_BASH_HOOK = {"name": "BASH_ENV", "value": f"{HOME}/bash_env"}
_NOTE = "REPLACED_BY_ENABLE"
_UNSET = "unset"


class SwitchError(ProviderError):
    pass


def is_switched_in(head: Head) -> bool:
    return _named(head.get("initContainers"), NAME) is not None


def switch_in(head: Head, image: str, *, via_env: bool = False) -> tuple[Head, list[str]]:
    """The new head, and warnings. `via_env` is for KubeRay before 1.7, which has no `args`."""
    head = deepcopy(head)
    if installer := _named(head.get("initContainers"), NAME):
        if via_env == (_BASH_HOOK in ((head.get("autoscalerOptions") or {}).get("env") or ())):
            installer["image"] = image  # the user may have tuned the rest
            return head, []
        head = switch_out(head)

    warnings = []
    replaced: dict[str, Any] = {}
    if head.get("enableInTreeAutoscaling") is not True:
        replaced["enableInTreeAutoscaling"] = head.get("enableInTreeAutoscaling", _UNSET)
        head["enableInTreeAutoscaling"] = True
        warnings.append("autoscaling is now on: check each group's minReplicas and maxReplicas")
    options = _filled(head, "autoscalerOptions", {}, replaced)
    if via_env:
        _add(options, "env", dict(_BASH_HOOK), replaced)
    else:
        warnings += _start_ours(options, replaced)
    if options.get("image"):
        warnings.append("autoscalerOptions.image is kept: it must hold the head's version of Ray")
    _add(options, "volumeMounts", {"name": NAME, "mountPath": HOME, "readOnly": True}, replaced)
    installer = _installer(image)
    _add(head, "initContainers", installer, replaced)
    _add(head, "volumes", {"name": NAME, "emptyDir": {}}, replaced)
    if replaced:
        installer["env"] = [{"name": _NOTE, "value": json.dumps(replaced)}]
    return head, warnings


def switch_out(head: Head) -> Head:
    head = deepcopy(head)
    installer = _named(head.get("initContainers"), NAME)
    if installer is None:
        return head
    replaced = _read_note(installer)
    options = head["autoscalerOptions"] = head.get("autoscalerOptions") or {}
    if any(RUN in str(word) for key in ("command", "args") for word in options.get(key) or ()):
        if "args" not in replaced and RUN in str(options.get("args")):
            del options["args"]
        options |= {key: replaced[key] for key in ("command", "args") if key in replaced}
    if _BASH_HOOK in (options.get("env") or ()):
        _discard(options, "env", _BASH_HOOK["name"], replaced)
    _discard(options, "volumeMounts", NAME, replaced)
    _discard(head, "initContainers", NAME, replaced)
    _discard(head, "volumes", NAME, replaced)
    _restore_if_empty(head, "autoscalerOptions", replaced)
    if replaced.get("enableInTreeAutoscaling") == _UNSET:
        head.pop("enableInTreeAutoscaling", None)
    elif "enableInTreeAutoscaling" in replaced:
        head["enableInTreeAutoscaling"] = replaced["enableInTreeAutoscaling"]
    return head


def _start_ours(options: dict[str, Any], replaced: dict[str, Any]) -> list[str]:
    """Keep whatever the user's own command does around Ray's autoscaler."""

    def ours(stock: re.Match[str]) -> str:
        return RUN if stock["bare"] else f"{RUN} {_FLAGS}"

    own = {key: list(map(str, options.get(key) or ())) for key in ("command", "args")}
    changes = {
        key: [_STOCK_COMMAND.sub(ours, word) for word in words]
        for key, words in own.items()
        if any(map(_STOCK_COMMAND.search, words))
    }
    warnings = []
    if not changes:
        changes["args"] = [f"{RUN} {_FLAGS}"]
        is_shell = any(re.fullmatch(r"-[a-z]*c[a-z]*", word) for word in own["command"][-2:])
        if own["command"] and not (is_shell and own["command"][-1].startswith("-")):
            changes["command"] = ["/bin/bash", "-c", "--"]
        if own["args"] or "command" in changes:
            warnings.append("the autoscaler's own command is replaced: --remove brings it back")
    replaced |= {key: options[key] for key in changes if key in options}
    options |= changes
    return warnings


def _installer(image: str) -> dict[str, Any]:
    # A quota refuses a container without these; the restricted Pod Security level, without those.
    resources = {"cpu": "100m", "memory": "64Mi"}
    security = {
        "runAsNonRoot": True,
        "readOnlyRootFilesystem": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    return {
        "name": NAME,
        "image": image,
        "command": ["cp", "-R", "/payload/.", HOME],
        "volumeMounts": [{"name": NAME, "mountPath": HOME}],
        "resources": {"requests": resources, "limits": dict(resources)},
        "securityContext": security,
    }


def _read_note(installer: dict[str, Any]) -> dict[str, Any]:
    note = _named(installer.get("env"), _NOTE) or {"value": "{}"}
    try:
        return dict(json.loads(note["value"]))
    except (KeyError, TypeError, ValueError, RecursionError):
        raise SwitchError(f"the init container's {_NOTE} was edited: delete it") from None


def _named(items: list[dict[str, Any]] | None, name: str) -> dict[str, Any] | None:
    return next((item for item in items or () if item.get("name") == name), None)


def _filled(parent: dict[str, Any], key: str, empty: Any, replaced: dict[str, Any]) -> Any:
    if not parent.get(key):
        if key in parent:
            replaced[key] = parent[key]
        parent[key] = empty
    return parent[key]


def _add(parent: dict[str, Any], key: str, item: dict[str, Any], replaced: dict[str, Any]) -> None:
    if _named(parent.get(key), item["name"]):
        raise SwitchError(f"{key} already has one named {item['name']}: remove or rename it")
    _filled(parent, key, [], replaced).append(item)


def _discard(parent: dict[str, Any], key: str, name: str, replaced: dict[str, Any]) -> None:
    if _named(parent.get(key), name):
        parent[key] = [item for item in parent[key] if item.get("name") != name]
        _restore_if_empty(parent, key, replaced)


def _restore_if_empty(parent: dict[str, Any], key: str, replaced: dict[str, Any]) -> None:
    if not parent[key] and key in replaced:
        parent[key] = replaced[key]
    elif not parent[key]:
        del parent[key]
