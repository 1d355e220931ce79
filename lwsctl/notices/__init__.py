"""Telling people: through Alertmanager, or a webhook."""

__all__: list[str] = []
