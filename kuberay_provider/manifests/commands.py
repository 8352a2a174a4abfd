"""The sidecar's `command` and `args`: whether they start us, and how to make them.

Whatever a user's script does around Ray's autoscaler is kept. A command in which we cannot find the
autoscaler as shell text is replaced whole.
"""

import re
from typing import Any

Options = dict[str, Any]  # a cluster's autoscalerOptions

HOME = "/opt/kuberay-provider"
_PROGRAM = f"{HOME}/bin/kuberay-provider"
RUN = f"{_PROGRAM} run"
_WHOLE_RUN = (
    f"{RUN} --cluster-name $(RAY_CLUSTER_NAME) --cluster-namespace $(RAY_CLUSTER_NAMESPACE)"
)
START_VARIABLE = "KUBERAY_GEN_AUTOSCALER_START_CMD"
KEYS = ("command", "args")

_START = rf"\$(?:{START_VARIABLE}\b|\{{{START_VARIABLE}\}}|\({START_VARIABLE}\))"
_QUOTED = r""""(?:[^"\\]|\\.)*"|'[^']*'"""
_WORD = rf"""(?:{_QUOTED}|\$\([^()]*\)|`[^`]*`|\\[^\n]|[^\s;&|()<>"'`\\])+"""
_ESCAPED_OR_QUOTED = re.compile(rf"\\.|{_QUOTED}", re.DOTALL)
_GAP = r"(?:[ \t]|\\\n)+"
# Every comment and word is a match, so that a closing quote is never taken for an opening one.
_TOKEN = re.compile(
    rf"(?P<comment>#[^\n]*)"
    rf"|(?P<program>{_WORD}(?:(?:{_GAP}-[A-Za-z]+){{0,5}}{_GAP}-m{_GAP}ray\.scripts\.scripts)?)"
    rf"""{_GAP}(?P<quote>["']?)kuberay-autoscaler(?P=quote)(?![\w-])"""
    rf"|{_WORD}",
    re.DOTALL,
)
_NAMES_RAY = re.compile(r"(?<![a-z-])ray(?![a-z-])", re.IGNORECASE)
# Bash looks for a function only under a bare name, and `exec` or `uv run` would go past it.
_HOOKED = re.compile(
    rf"""(?:^|[;&|({{]|\b(?:then|else|do|eval) )[ \t"']*(?:ray{_GAP}kuberay-autoscaler|{_START})""",
    re.MULTILINE,
)


def words(options: Options, *keys: str) -> list[str]:
    return [str(word) for key in keys or KEYS for word in options.get(key) or ()]


def starts_ours(options: Options, *keys: str) -> bool:
    return any(_PROGRAM in word for word in words(options, *keys))


def changes_to_start_ours(options: Options) -> tuple[Options, list[str]]:
    """New values for `command`, `args` or both, and warnings."""
    programs: list[str] = []
    swapped = {
        key: [re.sub(_START, _WHOLE_RUN, _swap(word, programs)) for word in words(options, key)]
        for key in KEYS
    }
    if changes := {key: new for key, new in swapped.items() if new != words(options, key)}:
        return changes, [
            f"the sidecar uses the `ray` on PATH in place of {program!r}: see that it finds one"
            for program in programs
            if program != "ray"
        ]
    changes = {"args": [_WHOLE_RUN]}
    if not _takes_a_script(words(options, "command")):
        changes["command"] = ["/bin/bash", "-c", "--"]
    if options.get("args") or "command" in changes:
        return changes, ["the autoscaler's own command is replaced: --remove brings it back"]
    return changes, []


def reaches_bash_hook(options: Options) -> bool:
    command = words(options, "command")
    if command and not any(word.rpartition("/")[2] == "bash" for word in command):
        return False
    if _takes_a_script(command) and not options.get("args"):
        return True
    return any(map(_HOOKED.search, words(options)))


def _swap(script: str, programs: list[str]) -> str:
    """Put our command in the place of each `ray kuberay-autoscaler`, and collect those `ray`s."""

    def in_quotes(quoted: re.Match[str]) -> str:  # such as the script of a `bash -c`
        return quoted[0][0] + _swap(quoted[0][1:-1], programs) + quoted[0][-1]

    def swapped(token: re.Match[str]) -> str:
        if token["program"] and _NAMES_RAY.search(token["program"].rpartition("/")[2]):
            programs.append(token["program"])
            return RUN
        return token["comment"] or _ESCAPED_OR_QUOTED.sub(in_quotes, token[0])

    return _TOKEN.sub(swapped, script)


def _takes_a_script(command: list[str]) -> bool:
    """Whether a shell runs the first of `args`, as under the operator's own command."""
    shell = r"(^|[ /])(ba|da|z)?sh( .*)? -[a-z]*c[a-z]*( --)?$"
    return not command or bool(re.search(shell, " ".join(command)[-200:]))
