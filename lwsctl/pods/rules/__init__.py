"""The rules of a diagnosis. Each is a pure function from a RuleInput to a Finding, or None."""

__all__: list[str] = []
