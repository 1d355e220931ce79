"""Reads YAML with PyYAML, within limits on nesting and on what aliases expand to."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import yaml

from lwsctl.errors import InputError

MAX_DEPTH = 100
MAX_VALUES_FROM_ALIASES = 5_000_000

_TAG = "tag:yaml.org,2002:"


class _TextLoader(yaml.CSafeLoader):
    """Gives only what JSON has. Keys, and every scalar but null, stay text."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        names = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(f"the key at line {key.start_mark.line + 1} is not text")
            if key.value in names and key.tag != f"{_TAG}merge":
                line = key.start_mark.line + 1
                raise InputError(f"the key at line {line} is repeated (separate documents with a line of ---)")
            names.add(key.value)
        self.flatten_mapping(node)
        return {key.value: self.construct_object(value, deep) for key, value in node.value}


class _TypedLoader(_TextLoader):
    """Also gives booleans and numbers, as kubectl does in a manifest."""


def _number(loader: _TypedLoader, node: yaml.ScalarNode) -> object:
    """To kubectl `12:30` is text, and JSON has no infinity."""
    if not re.fullmatch(r"[-+]?(0[ox][0-9a-fA-F]{1,21}|[0-9.]{1,30}([eE][-+][0-9]{1,2})?)", node.value):
        return node.value
    return loader.construct_yaml_int(node) if node.tag.endswith("int") else loader.construct_yaml_float(node)


def _construct(loader: type[_TextLoader], constructor: Callable[[Any, Any], object], *tags: str) -> None:
    for tag in tags:
        loader.add_constructor(_TAG + tag, constructor)


_construct(_TextLoader, _TextLoader.construct_yaml_str, "bool", "int", "float", "timestamp", "binary", "value", "merge")
_construct(_TextLoader, _TextLoader.construct_undefined, "set", "omap", "pairs")
_construct(_TypedLoader, _TypedLoader.construct_yaml_bool, "bool")
_construct(_TypedLoader, _number, "int", "float")
_TypedLoader.add_implicit_resolver(f"{_TAG}int", re.compile(r"0o[0-7]+$"), ["0"])


def yaml_documents(text: str, *, typed: bool = False) -> Iterator[Any]:
    """Each non-empty document. Unless it is `typed`, `010` and `yes` stay text.

    Errors give the line but never its content, which may be a credential.
    """
    try:
        _check_limits(text)
        documents = yaml.load_all(text, _TypedLoader if typed else _TextLoader)
        yield from (document for document in documents if document is not None)
    except yaml.MarkedYAMLError as error:
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"not valid YAML or JSON{line}: {error.problem}") from None
    except yaml.YAMLError:
        raise InputError("not valid YAML or JSON: it holds control characters") from None
    except (ValueError, KeyError):
        raise InputError("not valid YAML or JSON: a value does not fit its tag") from None


def _check_limits(text: str) -> None:
    """Before anything is built: PyYAML bounds neither, and its C composer has no guard on its stack."""
    anchored: dict[str | None, tuple[int, int]] = {}  # how many values each holds, and how many levels
    unfinished: list[tuple[str | None, int, int]] = []  # each one's anchor, and `values` and `deepest` at its start
    values = from_aliases = deepest = 0
    for event in yaml.parse(text, yaml.CSafeLoader):
        if isinstance(event, yaml.ScalarEvent):
            anchored[event.anchor] = (1, 0)
            values += 1
        elif isinstance(event, yaml.CollectionStartEvent):
            unfinished.append((event.anchor, values, deepest))
            anchored.pop(event.anchor, None)
            values, deepest = values + 1, len(unfinished)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before, deepest_before = unfinished.pop()
            anchored[anchor] = (values - values_before, deepest - len(unfinished))
            deepest = max(deepest, deepest_before)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchored:
                raise InputError("an alias has no finished anchor")
            size, levels = anchored[event.anchor]
            values, from_aliases = values + size, from_aliases + size
            deepest = max(deepest, len(unfinished) + levels)
        if deepest > MAX_DEPTH:
            raise InputError(f"nested deeper than the limit of {MAX_DEPTH} levels")
        if from_aliases > MAX_VALUES_FROM_ALIASES:
            raise InputError(f"its YAML aliases expand past the limit of {MAX_VALUES_FROM_ALIASES:,} values")


def mappings_in(holder: object, *names: str) -> list[dict[str, Any]]:
    """Those of its fields that are mappings. A manifest from a file may have anything anywhere."""
    values = [holder.get(name) for name in names] if isinstance(holder, dict) else []
    return [value for value in values if isinstance(value, dict)]


def labels_in(manifest: object) -> dict[str, Any]:
    return next((labels for meta in mappings_in(manifest, "metadata") for labels in mappings_in(meta, "labels")), {})
