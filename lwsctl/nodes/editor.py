"""Changes many nodes at once, losing no one else's change."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Literal

from lwsctl.errors import InputError, LwsctlError
from lwsctl.kube.client import Client
from lwsctl.kube.errors import Conflict, TransportError, Unreachable
from lwsctl.kube.resources import WHOLE_NODES
from lwsctl.kube.retry import retry_on_conflict
from lwsctl.kube.types.meta import Object
from lwsctl.kube.types.node import Node
from lwsctl.nodes.audit import AuditTrail, NodeResult, who_am_i
from lwsctl.nodes.edits import Difference, NodeEdit, difference
from lwsctl.runtime.clock import REAL_CLOCK

__all__ = ["NodeEditor", "NodeResult"]

PARALLEL = 8

_NODE_METADATA = WHOLE_NODES.decoded_as(Object)


class NodeEditor:
    """Protected keys and control-plane nodes need `allow_protected`. A dry run leaves no audit record."""

    def __init__(
        self,
        client: Client,
        *,
        allow_protected: bool = False,
        dry_run: Literal["client", "server"] | None = None,
        audit_log: Path | None = None,
    ) -> None:
        self.dry_run = dry_run
        self.client = client.dry_run() if dry_run else client
        self.user = who_am_i(client)
        self.audit = None if dry_run else AuditTrail(client, self.user, audit_log)
        self._allow_protected = allow_protected

    def check(self, edits: Sequence[tuple[Node, NodeEdit]]) -> None:
        """Raises InputError if any of them is not allowed."""
        for node, edit in () if self._allow_protected else edits:
            if node.is_control_plane:
                raise InputError(f"{node.name} is a control-plane node; changing it needs --allow-protected")
            if keys := edit.protected_keys:
                raise InputError(f"{keys[0]} is reserved for Kubernetes; changing it needs --allow-protected")

    def apply(
        self,
        edits: Sequence[tuple[Node, NodeEdit]],
        action: str = "edit",
        report: Callable[[NodeResult], None] | None = None,
    ) -> list[NodeResult]:
        """Checks them all, then tries every node, whatever becomes of the others. `report` hears of each in order.

        If it is interrupted, the nodes under way are finished, recorded and reported, and no other is begun.
        """
        self.check(edits)
        if any(edit.unschedulable and not node.cordon for node, edit in edits):
            edits = [(node, replace(edit, part_of_a_sweep=True)) for node, edit in edits]
        results: list[NodeResult] = []
        with ThreadPoolExecutor(PARALLEL) as pool:
            futures = [pool.submit(self._apply_one, node, edit, action) for node, edit in edits]

            def collect() -> None:
                for future in futures[len(results) :]:
                    if not future.cancelled():
                        results.append(future.result())
                        if report:
                            report(results[-1])

            try:
                collect()
            except KeyboardInterrupt:
                pool.shutdown(cancel_futures=True)
                collect()
                raise
        return results

    def _apply_one(self, node: Node, edit: NodeEdit, action: str) -> NodeResult:
        current, found = node, Difference()

        def attempt() -> None:
            nonlocal current, found
            found = difference(current, edit, self.user, REAL_CLOCK.now())
            if not found.patch or self.dry_run == "client":
                return
            try:
                # Taints are one list, which a patch replaces, so it must be the list that was read.
                self.client.patch(_NODE_METADATA, current, found.patch, if_unchanged=True)
            except Conflict:
                current = self.client.get(WHOLE_NODES, None, node.name)
                if current.metadata.uid != node.metadata.uid:
                    raise InputError("another node has taken its name since it was read") from None
                raise

        try:
            retry_on_conflict(attempt)
            result = NodeResult(node.name, "changed" if found.changes else "unchanged", found.changes, found.remarks)
        except LwsctlError as error:
            unsure = isinstance(error, TransportError) and not isinstance(error, Unreachable)
            said = f"{error}; it may have been changed" if unsure else str(error)
            result = NodeResult(node.name, "failed", found.changes, error=said)
        return self.audit.record(node, action, edit.reason, result) if self.audit else result
