"""Incidents: the evidence that is kept when a gang dies, and the rank that started it."""

__all__: list[str] = []
