"""Label selectors in kubectl's syntax, for objects that are already in hand."""

import re
from collections.abc import Callable, Mapping

from lwsctl.errors import InputError
from lwsctl.inputs.names import is_label_key, is_label_value

Matcher = Callable[[Mapping[str, str]], bool]

_COMMA_OUTSIDE_PARENTHESES = re.compile(r",(?![^()]*\))")
_REQUIREMENT = re.compile(
    r"!\s*(?P<absent>\S+)"
    r"|(?P<key>[^\s=!]+)(?:\s*(?P<operator>==|=|!=)\s*(?P<value>\S*)|\s+(?P<set>in|notin)\s*\((?P<values>[^()]*)\))?"
)


def parse_selector(text: str) -> Matcher:
    """Raises InputError for anything else, and for an empty selector, which is usually an unset variable."""
    requirements = [_requirement(part.strip(), text) for part in _COMMA_OUTSIDE_PARENTHESES.split(text)]
    return lambda labels: all(holds(labels) for holds in requirements)


def _requirement(part: str, whole: str) -> Matcher:
    match = _REQUIREMENT.fullmatch(part)
    if match:
        key = match["absent"] or match["key"]
        listed = match["values"] if match["set"] else match["value"]
        values = None if listed is None else {value.strip() for value in listed.split(",")}
        negated = bool(match["absent"]) or match["operator"] == "!=" or match["set"] == "notin"
        if is_label_key(key) and all(map(is_label_value, values or ())):
            return lambda labels: (key in labels and (values is None or labels[key] in values)) != negated
    raise InputError(f"{whole!r} is not a label selector such as app=web,tier!=db")
