"""The registry of all of lwsctl's metrics, and those of the API client."""

from prometheus_client import CollectorRegistry, Counter

# Not the default registry, so that a program which imports lwsctl keeps that one to itself.
REGISTRY = CollectorRegistry()

REQUESTS = Counter("rest_client_requests", "Requests to the API server.", ("method", "code"), registry=REGISTRY)
