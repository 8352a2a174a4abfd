"""Print a PYTHONPATH with all of the image's own directories first, so that ours shadow nothing."""

import os
import sys
from pathlib import Path

here = Path(__file__).resolve().parent
lib = here.parent / "lib"
compiled = lib / f"python{sys.version_info.major}.{sys.version_info.minor}"
if not compiled.is_dir():
    offered = ", ".join(sorted(directory.name for directory in lib.glob("python*")))
    sys.exit(f"Error: Ray runs on {compiled.name} here: use an image with one of {offered}")
own = [directory for directory in sys.path if directory != str(here)]
print(os.pathsep.join([*own, str(lib / "common"), str(compiled)]))
