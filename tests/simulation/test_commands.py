"""`simulate` and `record`, as a user runs them. Real Ray is in tests/ray_internals."""

import json
import os
import pty
import socket
import subprocess
import sys

import pytest
from click.testing import CliRunner

from kuberay_provider.cli import main
from tests.simulation.scenarios import scenario


def run(*arguments):
    return CliRunner().invoke(main, arguments)


@pytest.fixture
def files(tmp_path):
    (tmp_path / "cluster.json").write_text(json.dumps(scenario([]).document))
    (tmp_path / "work.csv").write_text("start,duration,CPU\n0,360,1\n")
    return "simulate", "-f", f"{tmp_path}/cluster.json", "--workload", f"{tmp_path}/work.csv"


def test_the_json_has_both_runs_and_the_floor(files):
    result = run(*files, "--start-time", "3m", "-o", "json")
    report = json.loads(result.stdout)
    assert (result.stderr, report["floor"], list(report["runs"])) == ("", 0.1, ["ray", "provider"])
    for each in report["runs"].values():
        assert each["cost"] == each["worker_hours"] == pytest.approx(600 / 3600, rel=0.02)
        assert each["mean_wait_s"] == each["p95_wait_s"] == pytest.approx(184, abs=3)
        assert each["lost_tasks"] == 0


def test_the_example_needs_no_files_and_is_drawn(tmp_path):
    result = run("simulate", "--example", "--plot", f"{tmp_path}/plot.svg")
    assert result.exit_code == 0
    assert "of Ray's." in result.stdout
    drawn = (tmp_path / "plot.svg").read_text()
    assert all(word in drawn for word in ("Demand", "Workers", "GPU", "kuberay-provider: cost"))


def test_progress_is_shown_on_a_terminal(files):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "kuberay_provider", *files, "--only", "provider", "-o", "json"]
    output = subprocess.run(command, stdout=subprocess.PIPE, stderr=theirs, check=True).stdout
    assert b"100%" in os.read(ours, 10_000)
    assert list(json.loads(output)["runs"]) == ["provider"]
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--start-time", "soon"), "'soon' is not a duration"),
        (("--plot", "plot.txt"), "end it in .png"),
        (("--plot", "/no/such/plot.png"), "its folder does not exist"),
        (("--capacity", "/no/such.csv"), "No such file"),
    ],
)
def test_a_wrong_option_is_named(files, arguments, message):
    result = run(*files, *arguments)
    assert result.exit_code != 0
    assert message in result.stderr
    assert result.stdout == ""


def test_a_task_that_no_group_holds_gets_its_line(files, tmp_path):
    (tmp_path / "work.csv").write_text("start,duration,CPU\n5,1,1\n0,1,64\n")
    assert "work.csv, line 3: no worker can hold 64 'CPU'" in run(*files).stderr


def test_record_says_how_to_reach_a_gcs_that_is_not_there():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        result = run("record", "--gcs-address", f"127.0.0.1:{unused.getsockname()[1]}")
    assert result.exit_code == 1
    assert "kubectl port-forward" in result.stderr
