"""Letting a gang's gated pods through."""

__all__: list[str] = []
