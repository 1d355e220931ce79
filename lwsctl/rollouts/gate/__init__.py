"""The guard for workloads that allow no partition. It holds a new revision's groups at the scheduling gate."""

__all__: list[str] = []
