"""Carries a change over to a YAML file as its author laid it out, which no writer of YAML reproduces."""

from difflib import SequenceMatcher

from lwsctl.errors import InputError
from lwsctl.inputs.documents import yaml_documents


def with_only_the_changes(original: str, before: str, after: str) -> str:
    """`before` and `after` are the original as a writer gives it, without and with the change.

    Where the edited original would not mean the same as `after`, that is returned instead.
    """
    lines, old, new = original.splitlines(keepends=True), before.splitlines(), after.splitlines()
    ending = "\r\n" if "\r\n" in original else "\n"
    matcher = SequenceMatcher(
        None, ["".join(line.split()) for line in old], ["".join(line.split()) for line in lines], autojunk=False
    )
    places = {at + step: there + step for at, there, size in matcher.get_matching_blocks() for step in range(size)}
    try:
        for kind, start, end, new_start, new_end in reversed(
            SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
        ):
            if kind == "equal":
                continue
            added = new[new_start:new_end]
            # They move sideways as far as the nearest line above that is not deeper: a sibling, or the parent.
            depth = min(map(_depth, added), default=0)
            model = (
                next(at for at in range(end - 1, -1, -1) if _depth(old[at]) <= depth and at in places) if added else 0
            )
            shift = _depth(lines[places[model]]) - _depth(old[model]) if added else 0
            first = places[start] if start < end else places[start - 1] + 1
            last = places[end - 1] + 1 if start < end else first
            if first and not lines[first - 1].endswith("\n"):
                lines[first - 1] += ending
            lines[first:last] = [" " * (_depth(line) + shift) + line.lstrip() + ending for line in added]
        edited = "".join(lines)
        means_the_same = list(filter(None, yaml_documents(edited, typed=True))) == list(
            yaml_documents(after, typed=True)
        )
    except (KeyError, StopIteration, InputError):
        return after
    return edited if means_the_same else after


def _depth(line: str) -> int:
    return len(line) - len(line.lstrip(" "))
