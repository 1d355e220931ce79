"""Gangs that are ready and stuck: noticing them, naming the rank, and restarting them."""

__all__: list[str] = []
