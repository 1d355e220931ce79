"""What the read-only commands show, worked out from one snapshot of a cluster, live or saved."""

__all__: list[str] = []
