"""Changes the workloads in a manifest that people keep in Git, and leaves its comments, order and quoting alone."""

import io
import json
import re
from collections.abc import Callable, Iterator

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from lwsctl.errors import InputError
from lwsctl.inputs.documents import yaml_documents
from lwsctl.inputs.targets import TargetName
from lwsctl.install.line_edits import with_only_the_changes
from lwsctl.install.opt_in import owner_of_manifest, templates_of
from lwsctl.kube.types.meta import Json
from lwsctl.workloads.owner import Editable
from lwsctl.workloads.registry import kinds_in_words


def changed_manifest(text: str, target: TargetName | None, change: Callable[[Json], None]) -> tuple[str, bool]:
    """With `change` made to the target, or else to every workload; and whether any pod template changed."""
    list(yaml_documents(text))  # for its limits, and its errors that quote nothing
    writer = YAML()
    writer.preserve_quotes, writer.width = True, 4096
    if re.search(r"^( *)[^\s#-].*:\s*\n\1  - ", text, re.MULTILINE):
        writer.indent(mapping=2, sequence=4, offset=2)
    try:
        documents = [document for document in writer.load_all(text.replace("\r\n", "\n")) if document is not None]
    except (YAMLError, ValueError):
        raise InputError("not valid YAML or JSON") from None
    workloads = [
        workload for document in documents for workload in _workloads(document) if target in (None, _name(workload))
    ]
    if not workloads:
        raise InputError(f"it holds no {target or kinds_in_words(Editable)}")
    writer.dump_all(documents, unchanged := io.StringIO())
    before = [repr(templates_of(workload)) for workload in workloads]
    for workload in workloads:
        change(workload)
        for holder in (workload, *templates_of(workload)):
            _quote_ours(holder.get("metadata") or {})
    restarts = before != [repr(templates_of(workload)) for workload in workloads]
    if text.lstrip().startswith("{") and len(documents) == 1:
        return json.dumps(documents[0], indent=2, default=str) + "\n", restarts
    writer.dump_all(documents, written := io.StringIO())
    return with_only_the_changes(text, unchanged.getvalue(), written.getvalue()), restarts


def _workloads(document: object) -> Iterator[Json]:
    if isinstance(document, dict):
        if owner_of_manifest(document):
            yield document
        for item in items if isinstance(items := document.get("items"), list) else ():
            yield from _workloads(item)


def _name(workload: Json) -> TargetName:
    metadata, owner = workload.get("metadata"), owner_of_manifest(workload)
    assert owner is not None
    return TargetName(owner.kind, str(metadata.get("name")) if isinstance(metadata, dict) else "")


def _quote_ours(metadata: Json) -> None:
    """kubectl reads YAML 1.1, in which a label called `on` or `y` would be a boolean."""
    for section in (metadata.get("labels") or {}, metadata.get("annotations") or {}):
        for key, value in section.items():
            if str(key).startswith("lwsctl.io/") and type(value) is str and _reads_as_another_type(value):
                section[key] = DoubleQuotedScalarString(value)


def _reads_as_another_type(value: str) -> bool:
    return value.isalnum() and next(yaml_documents(value, typed=True), None) != value
