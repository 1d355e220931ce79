"""Who owns a gang: one module for each kind of owner. Code outside sees only a Gang and a Workload."""

__all__: list[str] = []
