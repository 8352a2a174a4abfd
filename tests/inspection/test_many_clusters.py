"""`doctor` on a file of many clusters, and on a fleet."""

import json
import os

import yaml

from kuberay_provider.kube import ApiError, ClusterApi
from kuberay_provider.sandbox.builders import raycluster, worker_group
from tests.inspection.manifests import manifest, only_alarm
from tests.inspection.staging import run


def errors(result):
    return {
        (report["namespace"], report["name"]): [
            it["check"] for it in report["findings"] if it["severity"] == "error"
        ]
        for report in json.loads(result.stdout)["clusters"]
    }


def test_every_cluster_of_a_file_is_checked_even_beside_a_broken_one():
    documents = [manifest(meta_name=f"c{number}") for number in range(28)]
    documents.insert(1, manifest("RayJob", meta_name="broken", group_maxReplicas="lots"))
    documents.append(manifest("RayService", meta_name="last", group_suspend=True))
    text = yaml.safe_dump_all(documents)
    result = run("doctor", "-f", "-", "-o", "json", input=text)
    found = errors(result)
    assert (len(found), result.exit_code) == (30, 1)
    failing = {name: checks for (_, name), checks in found.items() if checks}
    assert failing == {"broken": ["unreadable"], "last": ["suspended"]}
    assert run("doctor", "-f", "-", input=text).stdout.endswith(
        "30 clusters: 2 errors, 0 warnings\n"
    )
    one = run("doctor", "-f", "-", "-o", "json", "--cluster-name", "c3", input=text)
    assert (list(json.loads(one.stdout)), one.exit_code) == (["name", "namespace", "findings"], 0)


def test_a_job_that_borrows_the_files_cluster_is_part_of_its_report():
    selector = {"outer_clusterSelector": {"ray.io/cluster": "c"}, "outer_rayClusterSpec": None}
    job = manifest("RayJob", meta_name="j", outer_backoffLimit=-1, **selector)
    assert "RayJob j: backoffLimit is -1" in only_alarm([job, manifest()])


def test_a_fleet_is_checked_past_a_cluster_that_cannot_be_read(stage, api_server, monkeypatch):
    api_server.write_kubeconfig(os.environ["KUBECONFIG"], "elsewhere", role="admin")
    for name, minimum in (("a", 0), ("b", 0), ("c", 11)):
        stage.create(raycluster(name, worker_group("a", min_replicas=minimum)))
    get = ClusterApi.get

    def all_but_one(clusters):
        if clusters.name == "a":
            raise ApiError("the API server timed out")
        return get(clusters)

    monkeypatch.setattr(ClusterApi, "get", all_but_one)
    result = run("doctor", "-A", "-o", "json")
    found = {name: it for (where, name), it in errors(result).items() if where == stage.namespace}
    assert (found, result.exit_code) == ({"a": ["unreadable"], "b": [], "c": ["bounds"]}, 1)
    text = run("doctor", "--all-namespaces").stdout
    assert f"{stage.namespace}/b: 0 errors" in text and "timed out" in text


def test_a_fleet_that_may_not_be_listed_is_one_line(stage):
    (line,) = run("doctor", "-A").stderr.splitlines()
    assert "rayclusters" in line


def test_flags_that_make_no_sense_are_refused():
    assert "leave out -f" in run("doctor", "-A", "-f", "-").stderr
    assert "like 1.4.2" in run("doctor", "-f", "-", "--kuberay-version", "new").stderr
