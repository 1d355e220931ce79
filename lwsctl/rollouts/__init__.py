"""Rollouts that undo themselves. The modules here judge a revision; the packages act on that judgement."""

__all__: list[str] = []
