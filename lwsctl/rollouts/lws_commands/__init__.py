"""What `lwsctl rollout` does with a LeaderWorkerSet, with the caller's credentials."""

__all__: list[str] = []
