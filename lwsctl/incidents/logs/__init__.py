"""Reading the logs of a gang's ranks. All of it is pure."""

__all__: list[str] = []
