"""Start the command. Unlike `python -m`, a script keeps the working directory off Python's path.

With --check, only import what the sidecar needs until it can give way to Ray's own by itself.
"""

import signal
import sys
from importlib import import_module

CHECK_TIMEOUT_S = 120

if sys.argv[1:] == ["--check"]:
    signal.alarm(CHECK_TIMEOUT_S)
    for module in ("cli.run", "sidecar.supervisor", "sidecar.child"):
        import_module(f"kuberay_provider.{module}")
else:
    import_module("kuberay_provider.cli").main(prog_name="kuberay-provider")
