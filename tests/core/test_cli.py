"""What all commands share."""

import pytest

from kuberay_provider.cli import COMMANDS
from tests.inspection.staging import run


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
