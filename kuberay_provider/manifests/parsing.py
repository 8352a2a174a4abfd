"""Text to nodes, within limits on depth and size that count what each alias stands for.

Events are read one at a time and nothing recurses, so a runaway file is refused early.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from kuberay_provider.manifests.nodes import Alias, Collection, Map, Node, Scalar, Sequence
from kuberay_provider.manifests.source import ManifestError, Source

MAX_DEPTH = 100
MAX_VALUES = 1_000_000
MAX_CHARACTERS = 20_000_000

# Only Helm's own objects: Vault annotations and alert rules rightly hold other templates.
HELM_ACTION = re.compile(r"\{\{[^{}\n]{0,200}\.(Values|Release|Chart)\b")
_TOO_DEEP = f"nesting is deeper than {MAX_DEPTH} levels: pass only the Ray manifest"
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_JSON_TOKEN = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|[\[\]{}]|[^\s,:\[\]{}"]+')
_NON_SPACE = re.compile(r"\S")


@dataclass(slots=True)
class _Measured:
    """A node, with its size once its aliases are expanded."""

    node: Node
    anchor: str | None = None
    values: int = 1
    characters: int = 0
    height: int = 0


class _Builder:
    def __init__(self, source: Source) -> None:
        self.documents: list[Node] = []
        self._source = source
        self._open: list[tuple[Collection, _Measured]] = []
        self._anchors: dict[str, _Measured] = {}
        self._values = self._characters = 0

    def scalar(self, node: Scalar, anchor: str | None = None) -> None:
        self._attach(self._counted(_Measured(node, anchor, characters=len(node.text))))

    def alias(self, start: int, end: int, anchor: str) -> None:
        target = self._anchors.get(anchor)
        if target is None:
            message = f"the alias *{anchor:.80} follows no complete &{anchor:.80}: define it first"
            raise self._source.error(message, start)
        node = Alias(start, end, target.node)
        measured = _Measured(node, None, target.values, target.characters, target.height)
        self._attach(self._counted(measured))

    def open(self, node: Collection, anchor: str | None = None) -> None:
        if self._source.text.startswith("{{", node.start):
            raise self._source.template_error(node.start)
        self._open.append((node, self._counted(_Measured(node, anchor, height=1))))

    def close(self, end: int) -> None:
        node, measured = self._open.pop()
        # The parser ends a block at the next token, past any comments.
        node.end = end if node.flow else node.children[-1].end
        self._attach(measured)

    def _counted(self, measured: _Measured) -> _Measured:
        self._values += measured.values
        self._characters += measured.characters
        if len(self._open) + measured.height > MAX_DEPTH:
            raise self._source.error(_TOO_DEEP, measured.node.start)
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            message = (
                f"with aliases expanded it is over {MAX_VALUES:,} values or "
                f"{MAX_CHARACTERS:,} characters: pass only the Ray manifest"
            )
            raise self._source.error(message, measured.node.start)
        return measured

    def _attach(self, child: _Measured) -> None:
        if child.anchor:
            self._anchors[child.anchor] = child
        if not self._open:
            self.documents.append(child.node)
            return
        node, parent = self._open[-1]
        node.children.append(child.node)
        parent.values += child.values
        parent.characters += child.characters
        parent.height = max(parent.height, child.height + 1)


def parse(source: Source) -> list[Node]:
    """Every document of the file."""
    builder = _Builder(source)
    if _is_json(source.text):
        _build_from_json(source.text, builder)
        return builder.documents
    try:
        _build_from_yaml(yaml.parse(source.text, _LOADER), builder)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(source, error) from None
    except yaml.YAMLError:
        stray = re.search(r"[\0-\x08\v\f\x0e-\x1f\x7f-\x9f\ufffe\uffff]", source.text)
        message = "a control character, so this is not YAML or JSON text: remove it"
        raise source.error(message, stray.start() if stray else None) from None
    return builder.documents


def _build_from_yaml(events: Iterator[Any], builder: _Builder) -> None:
    for event in events:
        start, end = event.start_mark.index, event.end_mark.index
        if isinstance(event, yaml.ScalarEvent):
            plain = not event.style and event.tag != "tag:yaml.org,2002:str"
            builder.scalar(Scalar(start, end, event.value, plain), event.anchor)
        elif isinstance(event, yaml.CollectionStartEvent):
            kind = Map if isinstance(event, yaml.MappingStartEvent) else Sequence
            builder.open(kind(start, end, bool(event.flow_style)), event.anchor)
        elif isinstance(event, yaml.CollectionEndEvent):
            builder.close(end)
        elif isinstance(event, yaml.AliasEvent):
            builder.alias(start, end, str(event.anchor))


def _is_json(text: str) -> bool:
    """YAML parsers refuse some JSON: escaped emoji, and the runs of objects that jq prints."""
    decoder, offset = json.JSONDecoder(), 0
    while start := _NON_SPACE.search(text, offset):
        if start.group() not in "{[":
            return False
        try:
            offset = decoder.raw_decode(text, start.start())[1]
        except (ValueError, RecursionError):
            return False
    return True


def _build_from_json(text: str, builder: _Builder) -> None:
    for match in _JSON_TOKEN.finditer(text):
        token, (start, end) = match.group(), match.span()
        if token in ("{", "["):
            builder.open((Map if token == "{" else Sequence)(start, end, flow=True))
        elif token in ("}", "]"):
            builder.close(end)
        elif token.startswith('"'):
            builder.scalar(Scalar(start, end, json.loads(token), plain=False))
        else:
            builder.scalar(Scalar(start, end, token, plain=True))


def _syntax_error(source: Source, error: yaml.MarkedYAMLError) -> ManifestError:
    if action := HELM_ACTION.search(source.text):
        line_start = source.text.rfind("\n", 0, action.start()) + 1
        if "#" not in source.text[line_start : action.start()]:
            return source.template_error(action.start())
    offset = error.problem_mark.index if error.problem_mark else 0
    if error.context_mark and source.text.startswith("{{", error.context_mark.index):
        return source.template_error(error.context_mark.index)
    if "nesting depth" in str(error.problem):  # libyaml reads ahead, so may reach its limit first
        return source.error(_TOO_DEEP, offset)
    if source.text.startswith("\t", offset):
        return source.error("YAML forbids a tab here: indent with spaces", offset)
    if source.text.startswith("```", offset):
        return source.error("a Markdown fence is not YAML: remove it", offset)
    if (pasted := source.text.rfind("\xa0", max(offset - 200, 0), offset + 1)) >= 0:
        return source.error("a no-break space, as web pages have: use a plain space", pasted)
    cause = str(error.problem)
    if error.context and error.context_mark:
        cause += f" {error.context} from line {error.context_mark.line + 1}"
    return source.error(f"not valid YAML or JSON ({cause}): check indentation and quotes", offset)
