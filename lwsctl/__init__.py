"""A Kubernetes controller and command line for multi-node GPU workloads."""

__version__ = "0.3.0"

__all__ = ["__version__"]
