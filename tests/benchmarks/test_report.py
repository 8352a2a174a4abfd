import math

import pytest

from benchmarks import report
from benchmarks.results import Table, at_most, exactly, times_less


@pytest.mark.parametrize(
    ("verdict", "text"),
    [
        (at_most(0.25, "s", 0.25), "met"),
        (at_most(0.25, "s", 0.26), "**missed**"),
        (at_most(1, "s", math.inf), "**missed**"),
        (exactly(1000, 1001), "**missed**"),
        (times_less(10, 2, 20), "met (10x)"),
        (times_less(10, 2, 19.99), "**missed** (9.9x)"),
    ],
)
def test_a_verdict_follows_from_the_figures(verdict, text):
    assert str(verdict) == text


def test_a_table_shows_runs_that_were_cut_off_and_peers_that_were_not_run():
    table = Table("Reaction")
    table.add("Burst", "s", {"Ours": 0.1234, "Ray": math.inf}, at_most(1, "s", 0.1234))
    table.add("Memory", "MiB", {"Ours": 1234.5678})
    *_, burst, memory = (
        [cell.strip() for cell in line.split("|")[1:-1]] for line in table.markdown().splitlines()
    )
    assert burst == ["Burst", "0.123 s", "cut off", "at most 1 s", "met"]
    assert memory == ["Memory", "1,235 MiB", "", "", ""]


def test_a_section_that_fails_is_reported_and_stops_no_other():
    def fail():
        raise TimeoutError

    later = Table("Later")
    later.add("Time", "s", {"Ours": 2}, at_most(1, "s", 2))
    tables, complete = report.run_sections({"first": fail, "second": lambda: [later]})
    assert not complete
    assert "failed with TimeoutError" in tables[0].markdown()
    assert tables[1] is later
    assert report.score(tables) == "0 of 1 measured goals are met."


def test_only_the_results_of_the_page_are_rewritten(tmp_path):
    page = tmp_path / "page.md"
    other, begin = f"{report.BEGIN.format('job')}\nkept\n{report.END}", report.BEGIN.format("spot")
    page.write_text(f"{other}\n{begin}\nold\n{report.END}\nMethod\n")
    report.write_between_markers(page, "spot", ["new"])
    assert page.read_text() == f"{other}\n{begin}\n\nnew\n\n{report.END}\nMethod\n"


def test_a_page_without_markers_is_left_alone(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("Intro\n")
    with pytest.raises(ValueError, match="markers"):
        report.write_between_markers(page, "spot", ["new"])
    assert page.read_text() == "Intro\n"
