"""The peer list: what it says, how it is written, and how it reaches the pods."""

__all__: list[str] = []
