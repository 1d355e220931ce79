"""Gangs: who belongs to one, and the peer list that tells its pods so."""

__all__: list[str] = []
