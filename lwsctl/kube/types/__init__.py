"""Slim, frozen views of the built-in kinds."""

__all__: list[str] = []
