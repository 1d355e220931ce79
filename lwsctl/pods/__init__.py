"""What a pod asks for, how far it has come, and why it is stuck."""

__all__: list[str] = []
