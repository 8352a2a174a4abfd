import os
import sys

# `python -m` puts the working directory first, where a user's queue.py would hide Python's own.
if sys.path[0] == os.getcwd():
    del sys.path[0]

from kuberay_provider.cli import main

main(prog_name="kuberay-provider")
