"""From a method and a URL to what is asked, in the terms that RBAC uses."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import parse_qsl, unquote, urlsplit

from kuberay_provider.sandbox.apiserver.reads import is_true

_PATH = re.compile(
    r"/(?:api|apis/(?P<group>[^/]+))/(?P<version>[^/]+)(?:/namespaces/(?P<namespace>[^/]+))?"
    r"/(?P<plural>[^/]+)(?:/(?P<name>[^/]+)(?:/(?P<subresource>[^/]+))?)?/?"
)
_VERBS = {"GET": "get", "POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}


@dataclass(frozen=True)
class Route:
    verb: str
    query: Mapping[str, str]
    group: str = ""
    version: str = ""
    namespace: str | None = None
    plural: str = ""  # empty for a path that names no resource, such as /version
    name: str = ""
    subresource: str = ""

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}".lstrip("/")

    @property
    def resource(self) -> str:
        return f"{self.plural}/{self.subresource}".rstrip("/")

    @property
    def action(self) -> str:
        """Such as "list pods" or "patch pods/resize"."""
        return f"{self.verb} {self.resource}"


def route_of(method: str, url: str) -> Route:
    parts = urlsplit(url)
    query, verb = dict(parse_qsl(parts.query)), _VERBS[method]
    matched = _PATH.fullmatch(parts.path)
    if not matched:
        return Route(verb, query)
    named = {key: unquote(value) for key, value in matched.groupdict().items() if value}
    if verb == "get" and "name" not in named:
        verb = "watch" if is_true(query, "watch") else "list"
    return Route(verb, query, **named)
