"""A file means to us what it means to kubectl."""

import json
import shutil
import subprocess

import pytest
import yaml

from kuberay_provider.manifests.parsing import parse
from kuberay_provider.manifests.source import Source
from tests.manifests.files import CLUSTER, enabled, invoke, removed

ANCHORS = "one: &one {a: 1, b: 1}\ntwo: &two {a: 2}\n"
READ_AS = {
    "{a: 1, a: 2}": {"a": 2},
    "{a: {b: 1}, a: {c: 2}}": {"a": {"c": 2}},
    "{a: 3, <<: *one, b: 3}": {"a": 1, "b": 3},
    "{<<: [*two, *one]}": {"a": 2, "b": 1},
    "{<<: *two, <<: *one}": {"a": 1, "b": 1},
    "{'<<': *two}": {"<<": {"a": 2}},
    "{on: 1, 'no': 2, 010: 3, 1.50: 4}": {"true": 1, "no": 2, "8": 3, "1.5": 4},
    "[1_000, 0b11, 0X1F, 08, 1_0.5, 1e3, _1, 1:30]": [1000, 3, 31, 8, 10.5, 1000, "_1", "1:30"],
    "[y, Off, 2001-01-01, !!str 1, !!int '3', !mine 3]": [True, False, "2001-01-01", "1", 3, "3"],
}
TWICE = CLUSTER.replace('num-gpus: "2"', 'num-gpus: "1"\n      num-gpus: "2"')
ABOVE_MERGE = CLUSTER.replace(
    "    maxReplicas: 4\n", "    maxReplicas: 9\n    <<: {maxReplicas: 4}\n"
)


@pytest.mark.parametrize("text", READ_AS)
def test_our_reading(text):
    assert parse(Source("file", f"{ANCHORS}x: {text}"))[0].value()["x"] == READ_AS[text]


@pytest.mark.skipif(not shutil.which("kubectl"), reason="needs kubectl")
def test_kubectl_reads_the_same():
    items = "".join(f"- {text}\n" for text in READ_AS)
    document = f"apiVersion: v1\nkind: Pod\nmetadata: {{name: a}}\n{ANCHORS}x:\n{items}"
    command = ["kubectl", "label", "--local", "-f", "-", "a=b", "-o", "json"]
    printed = subprocess.check_output(command, input=document, text=True)
    assert json.loads(printed)["x"] == list(READ_AS.values())


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (TWICE, "line 23: 'num-gpus' is there twice"),
        (ABOVE_MERGE, "line 17: kubectl ignores 'maxReplicas'"),
        (CLUSTER + "x: {on: a}", "reads the key on as 'true'"),
    ],
    ids=["twice", "above a merge", "typed key"],
)
def test_a_surprising_key_is_a_warning_in_every_command(text, words):
    config = invoke("config", "-f", "-", stdin=text)
    assert config.stdout == invoke("config", "-f", "-", stdin=CLUSTER).stdout
    assert words in config.stderr
    assert words in invoke("enable", "-f", "-", "--image", "a", stdin=text).stderr
    assert words in invoke("doctor", "-f", "-", stdin=text).stdout
    assert removed(enabled(text)) == text


def test_a_key_below_its_merge_or_equal_to_it_is_no_surprise():
    text = CLUSTER + "x: {a: 1, <<: {a: 1, b: 1}, b: 2}"
    assert invoke("config", "-f", "-", stdin=text).stderr == ""


@pytest.mark.parametrize(
    "lines",
    [
        "  enableInTreeAutoscaling: true\n  enableInTreeAutoscaling: false\n",
        "  enableInTreeAutoscaling: true\n  <<: {enableInTreeAutoscaling: false}\n",
        "  autoscalerOptions: {version: v1}\n  <<: {autoscalerOptions: {version: v2}}\n",
    ],
)
def test_enable_changes_the_key_that_is_in_force(lines):
    def read(text):
        return parse(Source("file", text))[0].value()

    text = CLUSTER + lines
    assert read(enabled(text)) == read(enabled(yaml.safe_dump(read(text))))
    assert read(removed(enabled(text))) == read(text)


def test_half_of_a_surrogate_pair_is_replaced():
    assert parse(Source("file", r'["\ud83d", "\ud83d\ude80"]'))[0].value() == ["\ufffd", "🚀"]
