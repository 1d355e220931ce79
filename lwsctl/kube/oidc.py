"""The `oidc` auth-provider: an ID token that is refreshed when it runs out, and saved for kubectl too."""

import base64
from pathlib import Path
from urllib.parse import quote_plus, urlencode, urlsplit

import msgspec

from lwsctl.kube.errors import CredentialsError
from lwsctl.kube.kubeconfig import UserOrigin, provider_config
from lwsctl.kube.saved_tokens import editing
from lwsctl.kube.types.meta import Json

RENEW_EARLY_SECONDS = 10
_TIMEOUT = 30


class _Claims(msgspec.Struct):
    exp: float


class _Discovery(msgspec.Struct):
    token_endpoint: str


class _Tokens(msgspec.Struct):
    id_token: str = ""
    refresh_token: str = ""


def id_token(config: Json, origin: UserOrigin | None, now: float) -> tuple[str, float]:
    """A token, and for how many seconds it is good. `config` is the provider's, as it was first read from `origin`."""
    if origin and _seconds_left(config, now) <= 0:
        config = provider_config(origin)  # kubectl may have refreshed it since
    if origin and _seconds_left(config, now) <= 0:
        # A refresh token may be good for one use. It is spent only under the lock, and if its successor can be kept.
        with editing(origin) as save:
            config = provider_config(origin)
            if _seconds_left(config, now) <= 0:
                tokens = _refresh(config, origin.path.parent)
                issued = {"id-token": tokens.id_token, "refresh-token": tokens.refresh_token}
                save({name: token for name, token in issued.items() if token})
                config |= issued
    if not config.get("id-token"):
        raise CredentialsError("the OIDC provider gave no id_token; its scopes must include openid")
    return str(config["id-token"]), max(1.0, _seconds_left(config, now))


def _seconds_left(config: Json, now: float) -> float:
    try:
        _, claims, _ = str(config.get("id-token", "")).split(".")
        return (
            msgspec.json.decode(base64.urlsafe_b64decode(claims + "=="), type=_Claims).exp - RENEW_EARLY_SECONDS - now
        )
    except ValueError:
        return 0


def _refresh(config: Json, folder: Path) -> _Tokens:
    for name in ("idp-issuer-url", "client-id", "refresh-token"):
        if not config.get(name):
            raise CredentialsError(f"the OIDC id-token is missing or has expired, and there is no {name}: log in again")
    issuer, authority = str(config["idp-issuer-url"]).rstrip("/"), config.get("idp-certificate-authority")
    trust = {
        "certificate-authority": authority and str(folder / str(authority)),
        "certificate-authority-data": config.get("idp-certificate-authority-data"),
    }

    client, secret = str(config["client-id"]), str(config.get("client-secret", ""))
    grant = {"grant_type": "refresh_token", "refresh_token": str(config["refresh-token"])}
    try:
        status, answer = _ask(f"{issuer}/.well-known/openid-configuration", trust)
        if status == 200:
            endpoint = msgspec.json.decode(answer, type=_Discovery).token_endpoint
            # Providers differ in where they want the client's name. Like Go, this tries the header, and then the form.
            login = {"username": quote_plus(client), "password": quote_plus(secret)}
            status, answer = _ask(endpoint, trust, grant, login)
            if status != 200:
                form = grant | {"client_id": client} | ({"client_secret": secret} if secret else {})
                status, answer = _ask(endpoint, trust, form)
        if status != 200:
            raise CredentialsError(f"the OIDC provider {issuer} answered {status} to a refresh: log in again")
        return msgspec.json.decode(answer, type=_Tokens)
    except OSError as error:
        raise CredentialsError(f"the OIDC provider {issuer} cannot be reached: {error}") from None
    except ValueError:
        raise CredentialsError(f"the OIDC provider {issuer} gave an answer that is not OpenID Connect") from None


def _ask(url: str, trust: Json, form: dict[str, str] | None = None, login: Json | None = None) -> tuple[int, bytes]:
    """Gets the URL, or posts a form to it. Raises ValueError for a URL that is none, or OSError."""
    from lwsctl.kube.pool import Pool  # slow to import

    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("not a URL")
    pool = Pool({"server": url} | {name: value for name, value in trust.items() if value}, login or {})
    headers = [("Authorization", pool.authorization)] if pool.authorization else []
    if form:
        headers.append(("Content-Type", "application/x-www-form-urlencoded"))
    method, body = ("POST", urlencode(form).encode()) if form else ("GET", None)
    reply = pool.send(method, "", headers, body, _TIMEOUT)
    return reply.status, reply.read()
