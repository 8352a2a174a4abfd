"""A kubeconfig that holds only servers, tokens and paths, read without the `kubernetes` package.

That package takes 20 MiB and half a second to import. It reads every other kubeconfig, and reports
every fault.
"""

import os
from pathlib import Path

import msgspec
import yaml

from kuberay_provider.kube.credentials import Credentials


class _Plain(msgspec.Struct, rename="kebab", forbid_unknown_fields=True):
    pass


class _Cluster(_Plain):
    server: str
    certificate_authority: str | None = None


class _User(_Plain):
    token: str


class _Context(_Plain):
    cluster: str
    user: str
    namespace: str = ""


class _Entry(_Plain):
    name: str
    cluster: _Cluster | None = None
    user: _User | None = None
    context: _Context | None = None


class _Config(msgspec.Struct, rename="kebab"):
    clusters: list[_Entry]
    users: list[_Entry]
    contexts: list[_Entry]
    current_context: str = ""


def read_plain(path: str, context: str | None) -> tuple[str, Credentials] | None:
    """The context that was chosen, and its credentials. None unless the file is plain and sound."""
    try:
        config = msgspec.convert(yaml.safe_load(Path(path).read_text("utf-8")), _Config)
        name = context or config.current_context
        [chosen] = [it.context for it in config.contexts if it.name == name and it.context]
        [cluster] = [it.cluster for it in config.clusters if it.name == chosen.cluster]
        [user] = [it.user for it in config.users if it.name == chosen.user]
    except (OSError, ValueError, RecursionError, yaml.YAMLError, msgspec.ValidationError):
        return None
    if not (cluster and cluster.server.startswith(("http://", "https://")) and user and user.token):
        return None
    authority = cluster.certificate_authority if cluster.server.startswith("https") else None
    if authority is not None:
        authority = os.path.abspath(os.path.join(os.path.dirname(path), authority))
        if not os.path.isfile(authority):
            return None
    return name, Credentials(
        server=cluster.server.rstrip("/"),
        authorization=f"Bearer {user.token}".strip(),
        verify=authority or True,
        namespace=chosen.namespace or "default",
    )
