"""Accelerators and NICs."""

__all__: list[str] = []
