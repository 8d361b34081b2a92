"""Turns a binding's selectors into the API's query text. Terms are sorted, so equal selectors can share a watch."""

import re

from addon_operator.hooks.fields import Fields, shown

LABEL_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")
FIELD_OPERATORS = {"=": "=", "==": "=", "Equals": "=", "!=": "!=", "NotEquals": "!="}

_NAME = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_LABEL_KEY = re.compile(rf"((?=[^/]{{1,253}}/){_DNS_LABEL}(\.{_DNS_LABEL})*/)?{_NAME}", re.ASCII)
_LABEL_VALUE = re.compile(f"({_NAME})?", re.ASCII)
_LABEL_RULE = "up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"


def match_names(selector: Fields | None) -> tuple[str, ...]:
    """Empty means any name. So does a list with an empty string in it, as in the API."""
    if selector is None:
        return ()
    names = selector.texts("matchNames", required=not selector.lenient, may_be_empty=True)
    return () if "" in names else names


def label_query(selector: Fields | None) -> str:
    if selector is None:
        return ""
    if not selector.data and not selector.lenient:
        selector.complain("", "needs matchLabels or matchExpressions")
    terms = []
    for key, value in selector.text_map("matchLabels").items():
        _check_label(selector, "matchLabels", key, (value,))
        terms.append(f"{key}={value}")
    terms += [_label_term(expression) for expression in selector.sections("matchExpressions", may_be_empty=True)]
    return ",".join(sorted(terms))


def field_query(selector: Fields | None, *, has_names: bool) -> str:
    if selector is None:
        return ""
    terms = []
    for expression in selector.sections("matchExpressions", required=not selector.lenient, may_be_empty=True):
        field = expression.text("field", required=True)
        operator = expression.choice("operator", FIELD_OPERATORS, "=", required=True)
        # An empty value is a real one (spec.nodeName != ""), which batch hooks print by leaving it out.
        if not expression.has("value") and not expression.lenient:
            expression.complain("value", "is required")
        if field == "metadata.name" and has_names:
            expression.complain("field", "metadata.name cannot be combined with nameSelector.matchNames")
        terms.append(field + FIELD_OPERATORS[operator] + re.sub(r"[\\,=]", r"\\\g<0>", expression.text("value")))
    return ",".join(sorted(terms))


def _label_term(expression: Fields) -> str:
    key = expression.text("key", required=True)
    operator = expression.choice("operator", LABEL_OPERATORS, required=True)
    values = expression.texts("values", may_be_empty=True)
    if key:
        _check_label(expression, "", key, values)
    if operator in ("In", "NotIn"):
        if not expression.data.get("values"):
            expression.complain("values", f"{operator} needs at least one value")
        return f"{key} {operator.lower()} ({','.join(sorted(values))})"
    if operator and values:
        expression.complain("values", f"{operator} takes no values")
    return key if operator == "Exists" else f"!{key}"


def _check_label(fields: Fields, where: str, key: str, values: tuple[str, ...]) -> None:
    if not _LABEL_KEY.fullmatch(key):
        fields.complain(where, f"{shown(key)} is not a label key: an optional domain and '/', then {_LABEL_RULE}")
    for value in values:
        if not _LABEL_VALUE.fullmatch(value):
            fields.complain(where, f"{shown(value)} is not a label value: {_LABEL_RULE}")
