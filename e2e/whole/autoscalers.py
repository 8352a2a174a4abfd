"""The four ways to run the provider. Each runs as a user with only KubeRay's default Role."""

from typing import NamedTuple

import pytest

from kuberay_provider.sandbox.builders import raycluster
from tests.whole.support import through

# Ray's loops sleep for 5 s. A shorter sleep saves time, and gives a race more chances.
_EVERY_SECOND = {"AUTOSCALER_UPDATE_INTERVAL_S": "1"}


class Autoscaler(NamedTuple):
    form: str
    version: str

    def start(self, sandbox, *groups, relay=None, **cluster):
        sandbox.apply(raycluster("e2e", *groups, version=self.version, **cluster))
        return self.run(sandbox, relay)

    def run(self, sandbox, relay=None):
        start = sandbox.start_sidecar if self.form == "sidecar" else sandbox.start_monitor
        env = None if self == ("sidecar", "v2") else _EVERY_SECOND
        return start(kubeconfig=relay and through(relay, sandbox), env=env)


def _under(*forms):
    autoscalers = [Autoscaler(form, version) for form in forms for version in ("v1", "v2")]
    return pytest.mark.parametrize("autoscaler", autoscalers, ids="-".join)


under_the_sidecar = _under("sidecar")
under_sidecar_and_plugin = _under("sidecar", "plugin")
