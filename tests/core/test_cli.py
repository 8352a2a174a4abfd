"""What all commands share."""

import json
import subprocess
import sys

import pytest

from kuberay_provider.cli import COMMANDS
from tests.inspection.staging import run, stage  # noqa: F401
from tests.manifests.files import CLUSTER


@pytest.mark.parametrize("words", [["-n", "team", "status"], ["stauts"], ["status", "--wach"]])
def test_a_wrong_word_gets_one_line_that_points_to_the_help(words):
    result = run(*words)
    (line,) = result.stderr.splitlines()
    assert line.endswith(" --help'.") and result.exit_code == 2


@pytest.mark.parametrize("words", [[], ["--help"]])
def test_the_help_sums_up_each_command_in_a_whole_sentence(words):
    rows = run(*words).output.partition("Commands:\n")[2].splitlines()
    assert [row.split()[0] for row in rows] == list(COMMANDS)
    assert not any(row.endswith("...") for row in rows)


@pytest.mark.parametrize("words", [["config"], ["doctor"], ["status"], ["enable", "--remove"]])
def test_a_command_without_a_cluster_names_both_ways_to_give_one(words):
    result = run(*words, env={"RAY_CLUSTER_NAME": None})
    assert result.stderr == "Error: no cluster is named: pass --cluster-name NAME or -f FILE\n"


@pytest.mark.parametrize("command", ["config", "doctor", "status", "enable"])
def test_a_second_file_is_refused(command):
    (line,) = run(command, "-f", "a.yaml", "-f", "b.yaml").stderr.splitlines()
    assert "Pass -f once" in line


@pytest.mark.parametrize("words", [["config"], ["enable", "--remove"], ["doctor", "-o", "json"]])
def test_a_full_disk_is_one_line(words):
    command = [sys.executable, "-m", "kuberay_provider", *words, "-f", "-"]
    with open("/dev/full", "wb") as full:
        done = subprocess.run(command, input=CLUSTER.encode(), stdout=full, stderr=subprocess.PIPE)
    (line,) = done.stderr.splitlines()
    assert b"cannot write the output (No space" in line and done.returncode == 1


def test_a_rayjobs_file_leads_to_the_cluster_that_it_borrows(stage):  # noqa: F811
    stage.cluster(name="lent")
    spec = {"clusterSelector": {"ray.io/cluster": "lent"}}
    job = json.dumps({"kind": "RayJob", "metadata": {"name": "job"}, "spec": spec})
    assert "/lent" in run("status", "-f", "-", input=job).stdout
