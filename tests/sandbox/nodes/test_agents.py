"""What needs Ray's agents or its dashboard, on one cluster whose head runs no tasks."""

import pytest

from kuberay_provider.errors import ProviderError
from kuberay_provider.sandbox import Sandbox
from kuberay_provider.sandbox.builders import raycluster, worker_group
from tests.sandbox.nodes.support import listening_addresses

pytestmark = pytest.mark.ray

JOB = """
import os, ray, helper
ray.init()
where = ray.remote(lambda: (os.environ["RAY_NODE_TYPE_NAME"], os.environ["WORD"], helper.ANSWER))
print(*ray.get(where.remote()))
"""
SUBMIT = """
import time
from ray.job_submission import JobSubmissionClient
from ray.util.state import list_nodes
client = JobSubmissionClient({url!r})
runtime_env = dict(working_dir={folder!r}, env_vars=dict(WORD="says"))
job = client.submit_job(entrypoint="python job.py", runtime_env=runtime_env)
while not (status := client.get_job_status(job)).is_terminal():
    time.sleep(0.2)
print(status, client.get_job_logs(job), "nodes:", len(list_nodes({url!r})))
"""
TUNE = """
from ray import tune
space = {"x": tune.grid_search([2, 3])}
tuner = tune.Tuner(lambda config: {"y": config["x"] ** 2}, param_space=space)
print("best:", tuner.fit().get_best_result("y", "max").metrics["y"])
"""
DATA = """
import ray
print("sum:", sum(row["id"] for row in ray.data.range(4).map(lambda row: row).take_all()))
"""
SERVE = """
import requests
from ray import serve
serve.start(proxy_location="HeadOnly", http_options=dict(host="127.0.0.1", port={port}))

@serve.deployment
def hello():
    return "hello"

serve.run(hello.bind())
print("reply:", requests.get("http://127.0.0.1:{port}").text)
"""


def test_jobs_runtime_env_tune_data_and_serve_run_and_listen_on_loopback(sandbox, tmp_path):
    """One test, since each test process would start a cluster of its own."""
    sandbox.apply(raycluster("c", worker_group("a", replicas=1, cpu=2)), agents=True)
    (tmp_path / "job.py").write_text(JOB)
    (tmp_path / "helper.py").write_text("ANSWER = 42")

    printed = sandbox.run_driver(SUBMIT.format(url=sandbox.dashboard_url, folder=str(tmp_path)))
    assert "SUCCEEDED" in printed and "a says 42" in printed and "nodes: 2" in printed, printed
    assert "best: 9" in sandbox.run_driver(TUNE)
    assert "sum: 6" in sandbox.run_driver(DATA)
    assert "reply: hello" in sandbox.run_driver(SERVE.format(port=sandbox.free_port()))

    addresses = listening_addresses(sandbox)
    assert len(addresses) > 12
    assert [address for address in addresses if not address.is_loopback] == []


def test_a_dashboard_that_was_not_asked_for_has_no_address():
    with Sandbox() as sandbox, pytest.raises(ProviderError, match="agents=True"):
        print(sandbox.dashboard_url)
