"""The guard, which steps a LeaderWorkerSet's rollout by its partition, and takes a bad version back."""

__all__: list[str] = []
