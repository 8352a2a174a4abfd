"""A virtual environment that holds pip and ray[default], as a user's Ray image does.

Ray and what it requires are copied from the environment of the tests, which takes seconds where
installing them takes a minute.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement


def create_ray_only_environment(root, python=sys.executable):
    """Returns its bin directory. `python` has the same minor version as this one."""
    subprocess.run([python, "-m", "venv", "--without-pip", root], check=True)
    (site,) = root.glob("lib/python*/site-packages")
    required = _required("ray", "default", {("pip", "")})
    for name in {distribution(name).name for name, _ in required}:
        for file in distribution(name).files:
            if ".." not in file.parts and file.locate().is_file():
                _copy(file.locate(), site / file)
    _, script = Path(sysconfig.get_path("scripts"), "ray").read_text().split("\n", 1)
    (root / "bin/ray").write_text(f"#!{root}/bin/python3\n{script}")
    (root / "bin/ray").chmod(0o755)
    return root / "bin"


def _required(name, extra, found):
    if (name, extra) not in found:
        found.add((name, extra))
        for requirement in map(Requirement, distribution(name).requires or ()):
            if not requirement.marker or requirement.marker.evaluate({"extra": extra}):
                for its_extra in requirement.extras or [""]:
                    _required(requirement.name, its_extra, found)
    return found


def _copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)
