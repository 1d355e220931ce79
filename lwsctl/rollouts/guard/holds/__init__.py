"""The two ways in which the guard keeps a new revision from groups that must not have it yet."""

__all__: list[str] = []
