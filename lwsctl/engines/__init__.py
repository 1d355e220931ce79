"""Reading an inference engine's metrics, and judging from them whether it is stalled or worse than another."""

__all__: list[str] = []
