"""A user's shell: a folder that looks like a checkout, and a namespace that is the current one."""

import json
import os
import secrets
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import yaml

from tests.manifests.files import ROOT
from tests.manifests.install_page import block
from tests.waiting import until

PATIENCE_S = 400  # for a pod to start, on a loaded machine


def kubectl(*arguments):
    """Outside any test's namespace."""
    return subprocess.check_output(["kubectl", *arguments], text=True)


def wait_for(what, holds, timeout=PATIENCE_S):
    return until(holds, timeout, explain=lambda: f"waiting for {what}", pause=1)


class Namespace:
    def __init__(self, folder):
        self.name, self.folder = f"kuberay-provider-e2e-{secrets.token_hex(3)}", folder
        (folder / "config").symlink_to(ROOT / "config")
        # A context of our own, in front of the user's files, which stay as they are.
        (current,) = json.loads(kubectl("config", "view", "--minify", "-o", "json"))["contexts"]
        context = {"name": self.name, "context": current["context"] | {"namespace": self.name}}
        ours = self.write("kubeconfig", {"current-context": self.name, "contexts": [context]})
        users = os.environ.get("KUBECONFIG") or Path.home() / ".kube/config"
        self._env = os.environ | {
            "KUBECONFIG": f"{ours}{os.pathsep}{users}",
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        }

    def __enter__(self):
        self.kubectl("create", "namespace", self.name)
        return self

    def __exit__(self, *_):
        # Pods go last and with no grace period, so that the next test has the node's CPUs at once.
        for owners in ("rayservice,rayjob", "raycluster"):
            self.kubectl("delete", owners, "--all", "--cascade=orphan")
        self.kubectl("delete", "pod", "--all", "--grace-period=1", "--wait=false")
        self.kubectl("delete", "namespace", self.name, "--wait=false")

    def write(self, name, document):
        path = self.folder / name
        path.write_text(yaml.safe_dump(document))
        return path

    def run(self, *command, stdin="", check=True):
        done = subprocess.run(
            command, input=stdin, capture_output=True, text=True, cwd=self.folder, env=self._env
        )
        assert not (check and done.returncode), f"{command}\n{done.stdout}\n{done.stderr}"
        return done.stdout

    def shell(self, script):
        return self.run("bash", "-ec", script)

    def follow_manual(self, containing):
        """Run the one block of docs/install.md that has this text."""
        return self.shell(block("sh", containing))

    @contextmanager
    def background(self, *command):
        """Yields a function that returns all that the command has printed so far."""
        log = self.folder / f"{secrets.token_hex(3)}.log"
        with log.open("w") as file:
            streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
            process = subprocess.Popen(
                command, cwd=self.folder, env=self._env, start_new_session=True, **streams
            )

        def printed():
            assert not process.poll(), f"{command} failed"
            return log.read_text()

        try:
            yield printed
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            print(log.read_text())

    def kubectl(self, *arguments, **options):
        return self.run("kubectl", *arguments, **options)

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "-o", "json"))

    def apply(self, document):
        self.kubectl("apply", "-f", "-", stdin=json.dumps(document))

    def describe(self):
        """What helps to understand a failure."""
        logs = ("logs", "-l", "ray.io/node-type=head", "--all-containers", "--prefix", "--tail=40")
        commands = [("get", "rayclusters,pods"), ("events",), logs]
        return "\n".join(self.kubectl(*command, check=False) for command in commands)
