"""Choosing nodes for a gated gang, and sending its pods there."""

__all__: list[str] = []
