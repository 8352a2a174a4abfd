"""Print a PYTHONPATH with all of the image's own directories first, so that ours shadow nothing.

Or print why the payload does not suit this Python, and fail. It runs on any Python 3 from 3.6.
"""

import os
import platform
import sys
import sysconfig
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import find_spec
from pathlib import Path

NO_RAY = 3  # the launcher then tries another Python

here = Path(__file__).resolve().parent
lib = here.parent / "lib"
compiled = lib / f"python{sys.version_info.major}.{sys.version_info.minor}"


def what_is_missing():
    builds = sorted(lib.glob("python3.*/msgspec"), key=lambda it: int(it.parent.suffix[1:]))
    if not builds or not (lib / "common/kuberay_provider").is_dir():
        return f"the payload in {here.parent} is incomplete: check the init container's image"
    if not compiled.is_dir():
        offered = ", ".join(build.parent.name for build in builds)
        return f"Ray runs on Python {platform.python_version()}: use an image with one of {offered}"
    # A library's name holds its processor and libc, so one directory serves them all.
    if not any((compiled / f"msgspec/_core{suffix}").exists() for suffix in EXTENSION_SUFFIXES):
        offered = ", ".join(sorted(it.suffixes[0][1:] for it in compiled.glob("msgspec/*.so")))
        return (
            f"the payload has no build for {sysconfig.get_config_var('SOABI')}, which is this "
            f"image's Python, processor and libc: it has {offered or 'none'}"
        )
    return None


problem = what_is_missing()
if find_spec("ray") is None:
    print(problem or f"{sys.executable} cannot import ray: use an image that has ray[default]")
    sys.exit(NO_RAY)
if problem:
    sys.exit(problem)
own = [directory for directory in sys.path if Path(directory).resolve() != here]
print(os.pathsep.join([*own, str(lib / "common"), str(compiled)]))
