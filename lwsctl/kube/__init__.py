"""Talking to the API server: credentials, requests, errors, resource paths and slim object types."""

from lwsctl.errors import InputError, LwsctlError
from lwsctl.kube.client import Api, Client, Scope, connect
from lwsctl.kube.errors import (
    AlreadyExists,
    ApiError,
    Conflict,
    CredentialsError,
    Forbidden,
    Gone,
    Invalid,
    NotFound,
    ServerError,
    TooManyRequests,
    TransportError,
    Unauthorized,
)
from lwsctl.kube.resources import Resource
from lwsctl.kube.types.meta import Object, ObjectMeta, Slim, key_of, meta_of, split_key

__all__ = [
    "AlreadyExists",
    "Api",
    "ApiError",
    "Client",
    "Conflict",
    "CredentialsError",
    "Forbidden",
    "Gone",
    "InputError",
    "Invalid",
    "LwsctlError",
    "NotFound",
    "Object",
    "ObjectMeta",
    "Resource",
    "Scope",
    "ServerError",
    "Slim",
    "TooManyRequests",
    "TransportError",
    "Unauthorized",
    "connect",
    "key_of",
    "meta_of",
    "split_key",
]
