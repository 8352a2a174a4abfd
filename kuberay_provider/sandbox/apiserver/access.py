"""Who is asking, and whether they may: bearer tokens and one Role a user."""

import secrets
from collections.abc import Collection
from dataclasses import dataclass

from kuberay_provider.sandbox.admin import Object
from kuberay_provider.sandbox.apiserver import status
from kuberay_provider.sandbox.apiserver.routes import Route


def api_group(resource: str) -> str:
    return "ray.io" if resource.startswith("rayclusters") else ""


@dataclass(frozen=True)
class User:
    name: str
    namespace: str | None = None  # None for the administrator, who may do anything anywhere
    permissions: Collection[str] = ()

    def may(self, route: Route) -> bool:
        return self.namespace is None or (
            route.namespace == self.namespace
            and route.action in self.permissions
            and route.group == api_group(route.resource)
        )

    def authorise(self, route: Route) -> None:
        if self.may(route):
            return
        scope = f'in the namespace "{route.namespace}"' if route.namespace else ""
        problem = (
            f'is forbidden: User "{self.name}" cannot {route.verb} resource "{route.resource}" '
            f'in API group "{route.group}" {scope or "at the cluster scope"}'
        )
        raise status.about(403, f"{route.plural}.{route.group}".rstrip("."), route.name, problem)

    def review(self, review: Object) -> Object:
        """Answer a SelfSubjectAccessReview."""
        asked = review.get("spec", {}).get("resourceAttributes", {})
        route = Route(
            verb=asked.get("verb", ""),
            query={},
            group=asked.get("group", ""),
            namespace=asked.get("namespace"),
            plural=asked.get("resource", ""),
            subresource=asked.get("subresource", ""),
        )
        return {**review, "status": {"allowed": self.may(route)}}


class Users:
    def __init__(self) -> None:
        self._by_header: dict[str, User] = {}

    def add(self, user: User) -> str:
        token = secrets.token_hex(24)
        self._by_header[f"Bearer {token}"] = user
        return token

    def authenticate(self, authorization: str) -> User:
        if authorization not in self._by_header:
            raise status.Refusal(401, "Unauthorized")
        return self._by_header[authorization]
