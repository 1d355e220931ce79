"""What users hand over: text, YAML, names, durations and times; and the errors that all others derive from."""

__all__: list[str] = []
