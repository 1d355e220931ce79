"""The types and labels of each kind of owner. Only `workloads`, the partition hold and the sandbox may use them."""

__all__: list[str] = []
