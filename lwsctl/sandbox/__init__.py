"""A real Kubernetes control plane on loopback, with simulated nodes. It needs the extra `sandbox`."""

from lwsctl.sandbox.cluster import Sandbox
from lwsctl.sandbox.lws.real import RealLws
from lwsctl.sandbox.processes import SandboxError

__all__ = ["RealLws", "Sandbox", "SandboxError"]
