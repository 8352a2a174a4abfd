"""The etcd and kube-apiserver processes. They listen on loopback and die with this process."""

import os
import subprocess
from pathlib import Path

from kuberay_provider.errors import ProviderError
from kuberay_provider.sandbox.host.ports import LOOPBACK, Ports

# The program replaces the shell. A subshell waits for its input to end, which happens however this
# process ends, and then kills the program and removes the directory given as $0.
_TETHER = 'exec 3<&0; (read _ <&3; kill -KILL $$; sleep 1; rm -rf "$0") & exec "$@" </dev/null 3<&-'


class ControlPlane:
    """Everything that it writes goes in `directory`, which is removed after it."""

    def __init__(self, directory: Path, admin_token: str) -> None:
        self._directory = directory
        self._admin_token = admin_token
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._ports = Ports()
        self._etcd_url = f"http://{LOOPBACK}:{self._ports.reserve()}"
        self._peer_url = f"http://{LOOPBACK}:{self._ports.reserve()}"
        self.url = f"https://{LOOPBACK}:{self._ports.reserve()}"
        self.ca_file = directory / "apiserver.crt"

    @property
    def apiserver_pid(self) -> int:
        return self._processes["kube-apiserver"].pid

    def start(self) -> None:
        self._run(
            "etcd",
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            f"--listen-client-urls={self._etcd_url}",
            f"--advertise-client-urls={self._etcd_url}",
            f"--listen-peer-urls={self._peer_url}",
            f"--initial-advertise-peer-urls={self._peer_url}",
            f"--initial-cluster=default={self._peer_url}",
        )
        users = f"{self._admin_token},admin,admin,system:masters\n"
        (self._directory / "tokens.csv").write_text(users)
        self._run(
            "kube-apiserver",
            f"--etcd-servers={self._etcd_url}",
            f"--bind-address={LOOPBACK}",
            f"--advertise-address={LOOPBACK}",
            f"--secure-port={self.url.rpartition(':')[2]}",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/16",
            "--disable-admission-plugins=ServiceAccount",
            # With it, an etcd before 3.4.31 fails every watch that gives no resource version.
            "--feature-gates=WatchList=false",
            "--authorization-mode=RBAC",
            "--token-auth-file=tokens.csv",
            # It makes itself a serving key first of all, which can then sign tokens too.
            "--cert-dir=.",
            "--service-account-key-file=apiserver.key",
            "--service-account-signing-key-file=apiserver.key",
            f"--service-account-issuer={self.url}",
        )

    def check_alive(self) -> None:
        for name, process in self._processes.items():
            if process.poll() is not None:
                log = (self._directory / f"{name}.log").read_text(errors="replace").strip()
                last_line = log.rpartition("\n")[2]
                raise ProviderError(f"{name} exited with code {process.returncode}: {last_line}")

    def stop(self) -> None:
        for process in reversed(self._processes.values()):
            process.kill()  # there is nothing to save, and a graceful stop waits for watches
            process.communicate()
        self._ports.close()

    def _run(self, name: str, *flags: str) -> None:
        program = Path(os.environ.get("KUBEBUILDER_ASSETS", ""), name).absolute()
        if not os.environ.get("KUBEBUILDER_ASSETS") or not os.access(program, os.X_OK):
            raise ProviderError(
                f"cannot find {name}: set KUBEBUILDER_ASSETS to a directory that holds etcd and "
                "kube-apiserver, or run `make e2e`"
            )
        with open(self._directory / f"{name}.log", "wb") as log:
            self._processes[name] = subprocess.Popen(
                ["sh", "-c", _TETHER, self._directory, program, *flags],
                cwd=self._directory,
                env={"PATH": os.defpath},  # no ETCD_* or proxy variable can send it elsewhere
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
