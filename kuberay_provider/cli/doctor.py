"""`kuberay-provider doctor`: what would keep a cluster from scaling well."""

import os
from contextlib import closing

import click

from kuberay_provider.cli.options import (
    cluster_options,
    connection_options,
    file_option,
    open_cluster,
    read_cluster,
)
from kuberay_provider.cli.output import echo_json, echo_text, output_option
from kuberay_provider.settings import Settings


@click.command("doctor")
@file_option
@cluster_options
@output_option
@connection_options
def command(
    file: str | None,
    cluster_name: str | None,
    namespace: str | None,
    output: str,
    settings: Settings,
) -> None:
    """Find what would keep a cluster from scaling.

    It checks a live cluster or a manifest, and gives a fix for each finding. It changes nothing,
    and with -f it contacts nothing. It exits with 1 if it finds an error.
    """
    from kuberay_provider.inspection.doctor import examine_file, examine_live
    from kuberay_provider.inspection.text import report_text

    if file is not None:
        report = examine_file(read_cluster(file, cluster_name, namespace, settings))
    else:
        cluster_name = cluster_name or os.environ.get("RAY_CLUSTER_NAME")
        clusters = open_cluster(cluster_name, namespace, settings)
        with closing(clusters.client):
            report = examine_live(clusters)
    if output == "json":
        echo_json(report)
    else:
        echo_text(report_text(report))
    if report.count("error"):
        raise SystemExit(1)
