"""A Kubernetes API server for pods and RayClusters that runs in this process, on loopback.

One conformance suite holds it to kube-apiserver's behaviour. It has no discovery, no server-side
apply, no `managedFields` and no garbage collector, and it keeps nothing on disk.
"""

from collections.abc import Collection
from contextlib import ExitStack

import msgspec

from kuberay_provider.sandbox.admin import Admin
from kuberay_provider.sandbox.apiserver.access import User, Users
from kuberay_provider.sandbox.apiserver.api import Api, decode
from kuberay_provider.sandbox.apiserver.routes import Route, route_of
from kuberay_provider.sandbox.apiserver.status import Refusal
from kuberay_provider.sandbox.host.loopback import Exchange, LoopbackServer
from kuberay_provider.sandbox.server import ApiServer

_MAX_BODY_BYTES = 3 * 2**20
_VERSION = {"major": "1", "minor": "34", "gitVersion": "v1.34.0+sandbox"}


class EmbeddedApiServer(ApiServer):
    def __init__(self) -> None:
        self._api = Api()
        self._users = Users()
        self._cleanup = ExitStack()
        self.token = self._users.add(User("admin"))

    def start(self) -> None:
        listener = LoopbackServer(self._serve)
        self._cleanup.callback(listener.close)
        self.url = listener.url
        self.admin = Admin(self.url, self.token)
        self._cleanup.callback(self.admin.close)

    def close(self) -> None:
        self._cleanup.close()

    def add_user(self, namespace: str, permissions: Collection[str]) -> str:
        name = f"system:serviceaccount:{namespace}:sidecar"
        return self._users.add(User(name, namespace, frozenset(permissions)))

    def refuse_pods(self, namespace: str, group: str) -> None:
        self._api.refused_groups.add((namespace, group))

    def admit_pods(self, namespace: str, group: str) -> None:
        self._api.refused_groups.discard((namespace, group))

    def compact(self) -> None:
        """Forget the past: older resource versions and continue tokens get a 410."""
        for collection in self._api.collections.values():
            collection.store.compact()

    def _serve(self, exchange: Exchange) -> None:
        try:
            user = self._users.authenticate(exchange.headers.get("Authorization", ""))
            self._answer(exchange, user, route_of(exchange.command, exchange.path))
        except Refusal as refusal:
            exchange.reply(refusal.code, msgspec.json.encode(refusal.body))

    def _answer(self, exchange: Exchange, user: User, route: Route) -> None:
        if len(exchange.body) > _MAX_BODY_BYTES:
            raise Refusal(413, f"Request entity too large: limit is {_MAX_BODY_BYTES}")
        body = decode(exchange.body)
        if exchange.path.partition("?")[0].rstrip("/") == "/version":
            reply = _VERSION
        elif route.action == "create selfsubjectaccessreviews":
            reply = user.review(body or {})
        else:
            user.authorise(route)
            if route.verb == "watch":
                return self._stream(exchange, route)
            reply = self._api.answer(route, body, exchange.headers.get_content_type())
        exchange.reply(201 if route.verb == "create" else 200, msgspec.json.encode(reply))

    def _stream(self, exchange: Exchange, route: Route) -> None:
        batches = self._api.watch(route)
        exchange.begin_stream()
        for batch in batches:
            if exchange.client_left():
                return
            for event in batch:
                exchange.send_chunk(msgspec.json.encode(event) + b"\n")
        exchange.send_chunk(b"")
