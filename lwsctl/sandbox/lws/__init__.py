"""What runs LeaderWorkerSets in the sandbox: a stand-in, or a real controller that the caller supplies."""

__all__: list[str] = []
