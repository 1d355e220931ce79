"""What lwsctl knows of LeaderWorkerSet: its labels, its types, and how its versions differ."""

__all__: list[str] = []
