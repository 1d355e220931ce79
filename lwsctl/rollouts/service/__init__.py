"""The RollingService, which rolls ReplicationControllers to a new template and back."""

__all__: list[str] = []
