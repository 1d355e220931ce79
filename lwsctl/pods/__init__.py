"""What a pod asks for, how far it has come, and why it is stuck."""

from lwsctl.pods.diagnosis import diagnose
from lwsctl.pods.verdict import Cause, Verdict

__all__ = ["Cause", "Verdict", "diagnose"]
