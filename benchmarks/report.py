"""Runs sections, and puts their tables into the manual. A section that fails is said to have."""

import os
import platform
import sys
import time
import traceback
from collections.abc import Callable, Mapping
from importlib.metadata import version
from pathlib import Path

import psutil

from benchmarks.results import Table

BEGIN, END = "<!-- {}: written by python -m benchmarks --write-docs -->", "<!-- end -->"


def run_sections(sections: Mapping[str, Callable[[], list[Table]]]) -> tuple[list[Table], bool]:
    """The tables, and whether every section ran to its end."""
    tables, complete = [], True
    for name, section in sections.items():
        began = time.monotonic()
        try:
            new = section()
        except Exception as error:
            traceback.print_exc()
            note = f"Not measured: this section failed with {type(error).__name__}."
            new, complete = [Table(name, note=note)], False
        for table in new:
            print(table.markdown(), end="\n\n", flush=True)
        print(f"{name} took {time.monotonic() - began:.0f} s\n", file=sys.stderr)
        tables += new
    return tables, complete


def score(tables: list[Table]) -> str:
    verdicts = [verdict for table in tables for verdict in table.verdicts]
    return f"{sum(verdict.met for verdict in verdicts)} of {len(verdicts)} measured goals are met."


def hardware(kubernetes: str) -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return (
        f"Measured on {len(os.sched_getaffinity(0))} cores ({next(models, platform.machine())}) "
        f"with {psutil.virtual_memory().total / 2**30:.0f} GiB, Python "
        f"{platform.python_version()}, Ray {version('ray')} and kube-apiserver {kubernetes}."
    )


def write_between_markers(page: Path, name: str, paragraphs: list[str]) -> None:
    begin = BEGIN.format(name)
    before, _, rest = page.read_text().partition(begin)
    _, found, after = rest.partition(END)
    if not found:
        raise ValueError(f"{page} has lost its markers: put back {begin} and {END}")
    page.write_text(before + "\n\n".join([begin, *paragraphs, END]) + after)
