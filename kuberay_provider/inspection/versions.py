"""The versions that we are tested with. Another one is a warning, since it may well work."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from kuberay_provider.inspection.findings import Finding

TESTED = {  # oldest and newest, as (major, minor)
    "Ray": ((2, 50), (2, 61)),
    "KubeRay": ((1, 3), (1, 7)),
    "Kubernetes": ((1, 34), (1, 34)),
}
KUBERAY_VERSION_ANNOTATION = "ray.io/kuberay-version"
_VERSION = re.compile(r"v?([0-9]{1,4})\.([0-9]{1,4})")
RAY_IMAGE = re.compile(r"(?:.*/)?(?:rayproject|anyscale)/ray[-a-z]*:([^@]+)")


def tested_range(product: str) -> str:
    ends = (f"{major}.{minor}" for major, minor in TESTED[product])
    return " to ".join(dict.fromkeys(ends))


def check_version(product: str, version: str | None, how_to_tell: str) -> Iterator[Finding]:
    oldest, newest = TESTED[product]
    tested = f"{product} {tested_range(product)}"
    match = _VERSION.match(version or "")
    if match is None:
        unknown = f"{product}'s version is " + (repr(version) if version else "not known")
        yield Finding("skipped", "versions", unknown, f"{how_to_tell}; {tested} is tested")
    elif not oldest <= (int(match[1]), int(match[2])) <= newest:
        fix = f"use {tested}, or first try 'kuberay-provider run --dry-run'"
        yield Finding("warning", "versions", f"{product} {version} is untested", fix)


def ray_version(spec: Mapping[str, Any]) -> str | None:
    """The tag of one of Ray's own images is what runs. `rayVersion` is only a claim."""
    template = (spec.get("headGroupSpec") or {}).get("template") or {}
    containers = (template.get("spec") or {}).get("containers") or [{}]
    image = RAY_IMAGE.match(str(containers[0].get("image")))
    if image and _VERSION.match(image[1]):
        return image[1]
    return str(spec["rayVersion"]) if spec.get("rayVersion") else None
