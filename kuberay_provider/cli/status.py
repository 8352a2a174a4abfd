"""`kuberay-provider status`: each group's pods, and why anything waits."""

import os
import sys
from contextlib import closing, suppress
from typing import TYPE_CHECKING

import click

from kuberay_provider.cli.options import (
    cluster_options,
    connection_options,
    file_option,
    gcs_address_option,
    open_cluster,
    warn,
)
from kuberay_provider.cli.output import echo_json, echo_text, output_option
from kuberay_provider.ray_internals.address import split_address
from kuberay_provider.settings import Settings

if TYPE_CHECKING:
    from kuberay_provider.inspection.status import ClusterStatus
    from kuberay_provider.kube import ClusterApi


@click.command("status")
@file_option
@cluster_options
@gcs_address_option
@click.option("-w", "--watch", is_flag=True, help="Print again on each change, until Ctrl-C.")
@output_option
@connection_options
def command(
    file: str | None,
    cluster_name: str | None,
    namespace: str | None,
    gcs_address: str | None,
    watch: bool,
    output: str,
    settings: Settings,
) -> None:
    """Show each group's pods, and why anything waits.

    The cluster is a live one: FILE only names it, as with 'kubectl get -f'. In one of its
    pods, its name defaults to RAY_CLUSTER_NAME.
    """
    from kuberay_provider.inspection.reading import read_status, watch_status

    if gcs_address is not None:
        split_address(gcs_address)
    clusters = _open(file, cluster_name, namespace, settings)
    with closing(clusters.client):
        if not watch:
            return _show(read_status(clusters, gcs_address), output, watching=False)
        with suppress(KeyboardInterrupt):
            for status in watch_status(clusters, gcs_address, warn):
                _show(status, output, watching=True)


def _open(
    file: str | None, cluster_name: str | None, namespace: str | None, settings: Settings
) -> "ClusterApi":
    if file is None:
        return open_cluster(cluster_name or os.environ.get("RAY_CLUSTER_NAME"), namespace, settings)
    from kuberay_provider.inspection.lookup import described_cluster
    from kuberay_provider.kube import connect

    client = connect(kubeconfig=settings.kubeconfig, context=settings.context)
    return described_cluster(client, file, cluster_name, namespace)


def _show(status: "ClusterStatus", output: str, *, watching: bool) -> None:
    from kuberay_provider.inspection.text import status_text

    if output == "json":
        echo_json(status, indent=not watching)
    elif watching and not sys.stdout.isatty():
        echo_text(status_text(status) + "\n")
    else:
        if watching:
            click.clear()
        echo_text(status_text(status))
