"""Installing lwsctl."""

__all__: list[str] = []
