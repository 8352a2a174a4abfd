"""Runs one scenario. It passes if the job succeeds and every group goes up and back to zero."""

import time

from kuberay_provider.errors import ProviderError
from kuberay_provider.sandbox.admin import Object
from kuberay_provider.sandbox.demo.observing import Observer
from kuberay_provider.sandbox.demo.scenarios import Scenario
from kuberay_provider.sandbox.demo.view import View
from kuberay_provider.sandbox.harness import Sandbox
from kuberay_provider.sandbox.kubelet import Behaviour
from kuberay_provider.sandbox.relay import Relay

TIME_LIMIT_S = 180.0  # several times the usual, for a busy machine
FRAME_S = 0.2
NEW_IMAGE = "my-team/ray:new"


class DemoFailed(ProviderError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"the demo failed: {cause}. The logs above may say why.")


def run_demo(scenario: Scenario, view: View, time_limit: float = TIME_LIMIT_S) -> None:
    view.say(scenario.title)
    view.say("starting an API server, an operator and a Ray head, all on this machine")
    with Sandbox() as sandbox, Relay(sandbox.server) as relay:
        try:
            _play(scenario, sandbox, relay, view, time.monotonic() + time_limit)
        except DemoFailed:
            view.say(sandbox.logs())
            raise
    view.say("done: the job succeeded, and every group is back at zero")


def _change_image(cluster: Object) -> None:
    for group in cluster["spec"]["workerGroupSpecs"]:
        group["template"]["spec"]["containers"][0]["image"] = NEW_IMAGE


def _play(scenario: Scenario, sandbox: Sandbox, relay: Relay, view: View, deadline: float) -> None:
    for group in scenario.out_of_capacity:
        sandbox.kubelet.behave(group, Behaviour.UNSCHEDULABLE)
    try:
        sandbox.apply(scenario.cluster)
    except AssertionError:
        raise DemoFailed("the Ray head did not start") from None
    view.say(" ".join(["starting `kuberay-provider run", *scenario.sidecar_flags]) + "` and a job")
    kubeconfig = relay.write_kubeconfig(sandbox.directory / "relayed", sandbox.namespace)
    sidecar = sandbox.start_sidecar(*scenario.sidecar_flags, kubeconfig=kubeconfig)
    job = sandbox.start_driver(scenario.job)
    observer = Observer(sandbox, relay, job)
    cue = scenario.new_image_after
    while True:
        job_code, rows = job.poll(), observer.rows()
        view.show(rows, observer.news(rows))
        if cue and cue in job.log:
            view.say(f"changing the workers' image to {NEW_IMAGE}")
            sandbox.edit(_change_image)
            cue = None
        if job_code == 0 and not any(row.replicas or row.pods for row in rows):
            break
        if job_code:
            raise DemoFailed(f"the job exited with {job_code}")
        if sidecar.poll() is not None:
            raise DemoFailed(f"the sidecar exited with {sidecar.poll()}")
        if time.monotonic() > deadline:
            late = "the job did not finish" if job_code is None else "workers did not scale down"
            raise DemoFailed(f"{late} in time")
        time.sleep(FRAME_S)
    for row in rows:
        if not sandbox.pods_ever(row.group):
            raise DemoFailed(f"group {row.group} never scaled up")
