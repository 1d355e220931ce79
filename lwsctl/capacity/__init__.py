"""The one place that counts room, as the scheduler counts it. It is pure."""

__all__: list[str] = []
