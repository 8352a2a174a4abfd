"""Label and field selectors, compiled to one predicate. What we cannot read is a 400."""

import re
from collections.abc import Callable, Collection

from kuberay_provider.sandbox.admin import Object
from kuberay_provider.sandbox.apiserver.status import Refusal

Selector = Callable[[Object], bool]

LABEL_VALUE = re.compile(r"([A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?)?", re.ASCII)
_KEY = r"[\w./-]+"
_COMMA_OUTSIDE_A_SET = re.compile(r",(?![^(]*\))")
_EXISTS = re.compile(rf"(!?)\s*({_KEY})")
_EQUALS = re.compile(rf"({_KEY})\s*(==|!=|=)\s*(\S*)")
_IN_SET = re.compile(rf"({_KEY})\s+(in|notin)\s*\((.*)\)")


def selector(namespace: str | None, labels: str, fields: str, known: Collection[str]) -> Selector:
    """`known` are the fields that this kind can be selected by."""
    terms = [_label_term(term.strip()) for term in _COMMA_OUTSIDE_A_SET.split(labels) if labels]
    terms += [_field_term(term, known) for term in fields.split(",") if term]
    return lambda document: (
        namespace in (None, document["metadata"]["namespace"])
        and all(term(document) for term in terms)
    )


def _label_term(term: str) -> Selector:
    if exists := _EXISTS.fullmatch(term):
        negated, key = exists.groups()
        return lambda document: (key in _labels(document)) != bool(negated)
    if compares := _EQUALS.fullmatch(term) or _IN_SET.fullmatch(term):
        key, operator, listed = compares.groups()
        values = {value.strip() for value in listed.split(",")}
        wanted = operator not in ("!=", "notin")
        if all(LABEL_VALUE.fullmatch(value) for value in values):
            return lambda document: (_labels(document).get(key) in values) == wanted
    raise Refusal(400, f"unable to parse requirement: {term!r}")


def _labels(document: Object) -> Object:
    return document["metadata"].get("labels") or {}


def _field_term(term: str, known: Collection[str]) -> Selector:
    compares = _EQUALS.fullmatch(term)
    if not compares:
        raise Refusal(400, f"invalid selector: {term!r}")
    field, operator, value = compares.groups()
    if field not in known:
        raise Refusal(400, f"field label not supported: {field}")
    section, key = field.split(".")
    return lambda document: (document[section].get(key, "") == value) == (operator != "!=")
