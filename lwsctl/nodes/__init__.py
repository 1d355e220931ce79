"""Node operations with the caller's credentials: inventory, edits and drain."""

from lwsctl.kube.types.node import Node, Taint
from lwsctl.nodes.audit import NodeResult
from lwsctl.nodes.drain import DrainResult, drain
from lwsctl.nodes.drain_plan import DrainPlan, plan_drain
from lwsctl.nodes.editor import NodeEditor
from lwsctl.nodes.edits import NodeEdit
from lwsctl.nodes.inventory import NodeSummary, summarise
from lwsctl.nodes.selection import select_nodes

__all__ = [
    "DrainPlan",
    "DrainResult",
    "Node",
    "NodeEdit",
    "NodeEditor",
    "NodeResult",
    "NodeSummary",
    "Taint",
    "drain",
    "plan_drain",
    "select_nodes",
    "summarise",
]
