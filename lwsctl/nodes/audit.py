"""The record of who changed a node, how and why: an Event on the node, and a line in a file."""

import json
import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import msgspec

from lwsctl.errors import InputError, LwsctlError
from lwsctl.inputs.times import timestamp
from lwsctl.kube.client import Api
from lwsctl.kube.errors import Forbidden, NotFound
from lwsctl.kube.resources import EVENTS, WHOLE_NODES, Resource
from lwsctl.kube.types.meta import MANAGER, Json, Object
from lwsctl.kube.types.node import Node
from lwsctl.nodes.edits import Change
from lwsctl.runtime.clock import REAL_CLOCK
from lwsctl.runtime.events import Note, event_body

UNKNOWN_USER = "unknown"

_RECORD = "lwsctl.io/audit"
_MAX_RECORD_BYTES = 64 * 1024


class NodeResult(msgspec.Struct, frozen=True):
    """What became of one node. After a failure, `changes` are those that were attempted, if it came that far."""

    node: str
    outcome: Literal["changed", "unchanged", "failed"]
    changes: Sequence[Change] = ()
    remarks: Sequence[str] = ()
    error: str | None = None


def who_am_i(api: Api) -> str:
    """The caller as the API server knows them, impersonation included. Servers before 1.27 cannot say."""
    for version in ("v1", "v1beta1"):
        reviews: Resource[Json] = Resource(
            f"authentication.k8s.io/{version}", "selfsubjectreviews", "SelfSubjectReview", namespaced=False
        )
        try:
            return str(api.create(reviews, {})["status"]["userInfo"]["username"])
        except (NotFound, Forbidden):
            continue
    return UNKNOWN_USER


class AuditTrail:
    """Thread-safe. Raises InputError at once if `log` cannot be appended to, so that no change goes unrecorded."""

    def __init__(self, api: Api, user: str, log: Path | None) -> None:
        self._api = api
        self._user = user
        self._log = log
        self._lock = threading.Lock()
        if problem := self._append(""):
            raise InputError(problem)

    def record(self, node: Node, action: str, reason: str, result: NodeResult) -> NodeResult:
        """Returns the result, with a remark for any record that could not be made."""
        now = REAL_CLOCK.now()
        entry = {"time": timestamp(now), "user": self._user, "action": action, "reason": reason}
        line = json.dumps(entry | msgspec.to_builtins(result))
        problems = [self._append(line + "\n")]
        if result.outcome == "changed" or (action == "drain" and result.changes):
            why = f" ({reason})" if reason else ""
            message = f"{action} by {self._user}{why}: {'; '.join(map(str, result.changes))}"
            note = Note(
                WHOLE_NODES.reference(node),
                "Warning" if result.error else "Normal",
                action.title().replace(" ", ""),
                message,
            )
            body = event_body(note, MANAGER, now)
            if body["message"] != message and len(line) < _MAX_RECORD_BYTES:
                body["metadata"]["annotations"] = {_RECORD: line}  # the message was cut short
            try:
                self._api.create(EVENTS.decoded_as(Object), body)
            except LwsctlError as error:
                problems.append(f"no audit Event was written: {error}")
        return msgspec.structs.replace(result, remarks=[*result.remarks, *filter(None, problems)])

    def _append(self, text: str) -> str | None:
        if self._log is None:
            return None
        try:
            with self._lock:
                descriptor = os.open(self._log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
                try:
                    os.write(descriptor, text.encode())  # one call, so that lines of two processes never mix
                finally:
                    os.close(descriptor)
        except OSError as error:
            return f"cannot write the audit log {self._log}: {error.strerror}"
        return None
