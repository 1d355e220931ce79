"""What can go wrong between lwsctl and an API server. Every error reads as one line and holds no credential."""

import msgspec

from lwsctl.errors import LwsctlError

_LONGEST_RETRY_AFTER = 900.0


class CredentialsError(LwsctlError):
    """The kubeconfig, or a token file or plugin that it names, cannot be used."""


class TransportError(LwsctlError):
    """No complete reply came. A write may or may not have been applied."""


class GarbledEvent(TransportError):
    """A watch sent a line of which not even the object's name can be read."""


class Unreachable(TransportError):
    """No connection could be made, so the request was not sent."""


class NotSent(ConnectionError):
    """There was no connection, so the server cannot have seen the request."""


class StatusCause(msgspec.Struct, frozen=True):
    reason: str = ""
    message: str = ""
    field: str = ""


class StatusDetails(msgspec.Struct, frozen=True, rename="camel"):
    causes: tuple[StatusCause, ...] = ()
    retry_after_seconds: float | None = None


class Status(msgspec.Struct, frozen=True):
    code: int = 0
    reason: str = ""
    message: str = ""
    details: StatusDetails = StatusDetails()


class ApiError(LwsctlError):
    """The server refused a request. `retry_after` is the wait in seconds that it asked for, if any."""

    def __init__(
        self,
        message: str = "",
        *,
        code: int = 0,
        causes: tuple[StatusCause, ...] = (),
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.causes = causes
        self.retry_after = None if retry_after is None else max(0.0, min(retry_after, _LONGEST_RETRY_AFTER))

    def has_cause(self, reason: str) -> bool:
        return any(cause.reason == reason for cause in self.causes)


class Invalid(ApiError):
    """400, 413 or 422: sending the same body again cannot succeed."""


class Unauthorized(ApiError):
    """401, even after the credentials were refreshed."""


class Forbidden(ApiError):
    """403: RBAC, a quota or an admission policy."""


class NotFound(ApiError):
    """404: no such object, or no such resource."""

    @property
    def whole_resource(self) -> bool:
        """Whether the resource itself is unknown, as without its CRD. A missing object is named in the reply."""
        return '" not found' not in str(self)


class Conflict(ApiError):
    """The object changed, or was replaced by another of its name, since it was read."""


class AlreadyExists(ApiError):
    """A create met an object of the same name."""


class Gone(ApiError):
    """410: the resourceVersion or continue token is older than the server's history."""


class TooManyRequests(ApiError):
    """429: rate limiting, or a disruption budget."""


class ServerError(ApiError):
    """5xx."""


class ResourceVersionTooLarge(ServerError):
    """The server has not caught up with the resourceVersion asked for."""


_BY_CODE: dict[int, type[ApiError]] = {
    400: Invalid,
    401: Unauthorized,
    403: Forbidden,
    404: NotFound,
    409: Conflict,
    410: Gone,
    413: Invalid,
    422: Invalid,
    429: TooManyRequests,
}
_MAX_FOREIGN_BODY = 200


def error_from_reply(body: bytes, code: int = 0, retry_after: str = "") -> ApiError:
    """The typed error for a refusal, whether its body is a Status or whatever a proxy wrote.

    `code` is the HTTP status; an error inside a watch stream has none and carries its own.
    """
    try:
        status = msgspec.json.decode(body, type=Status)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        status = Status()
    code = code or status.code
    message = status.message or f"HTTP {code} {body[:_MAX_FOREIGN_BODY].decode(errors='replace')}"
    if code == 401:
        message = f"the API server rejected the credentials ({message})"
    return _classify(code, status)(
        " ".join(message.split()),
        code=code,
        causes=status.details.causes,
        retry_after=float(retry_after) if retry_after.isdecimal() else status.details.retry_after_seconds,
    )


def _classify(code: int, status: Status) -> type[ApiError]:
    causes = status.details.causes
    if status.reason == "AlreadyExists":
        return AlreadyExists
    if code == 422 and any(cause.field == "metadata.uid" for cause in causes):
        # A patch names the UID it is meant for, and on a successor that reads as editing an immutable field.
        return Conflict
    if any(cause.reason == "ResourceVersionTooLarge" for cause in causes) or (
        "Too large resource version" in status.message
    ):
        return ResourceVersionTooLarge
    return ServerError if code >= 500 else _BY_CODE.get(code, ApiError)
