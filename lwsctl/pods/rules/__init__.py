"""The rules of a diagnosis. Each is a pure function from a RuleInput to a RuleMatch, or None."""

__all__: list[str] = []
