"""Puts refreshed tokens into a kubeconfig, and leaves every other byte of it as it is."""

import json
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import tenacity
import yaml

from lwsctl.errors import InputError
from lwsctl.inputs.saving import write_atomically
from lwsctl.kube.errors import CredentialsError
from lwsctl.kube.kubeconfig import UserOrigin

_LOCK_PATIENCE_SECONDS = 10


@contextmanager
def editing(origin: UserOrigin) -> Iterator[Callable[[Mapping[str, str]], None]]:
    """Holds kubectl's lock on the file. Raises CredentialsError on entry if tokens could not be saved there."""
    path, lock = origin.path, Path(f"{origin.path}.lock")
    patiently = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(FileExistsError),
        stop=tenacity.stop_after_delay(_LOCK_PATIENCE_SECONDS),
        wait=tenacity.wait_fixed(0.05),
        reraise=True,
    )

    def save(tokens: Mapping[str, str]) -> None:
        write_atomically(path, _with_tokens(path.read_bytes(), origin.name, tokens), like=path.stat())

    try:
        patiently(lock.touch, exist_ok=False)
        try:
            if not stat.S_ISREG(path.stat().st_mode):
                raise InputError("it is not a regular file")
            # A rehearsal, which fails as the real thing would: on a file that is mounted alone, say.
            _with_tokens(path.read_bytes(), origin.name, {"id-token": "-", "refresh-token": "-"})
            save({})
            yield save
        finally:
            lock.unlink()
    except FileExistsError:
        raise CredentialsError(f"{lock} is in the way of a token refresh: remove it if no kubectl is running") from None
    except CredentialsError:
        raise
    except (OSError, InputError) as error:
        why = error.strerror if isinstance(error, OSError) else error
        raise CredentialsError(f"a refreshed OIDC token cannot be saved in {path}: {why}") from None


def _with_tokens(data: bytes, user: str, tokens: Mapping[str, str]) -> bytes:
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
        for name, token in tokens.items():
            text = _with_value(text, _provider_config(text, user), name, token)
        _provider_config(text, user)
    except (ValueError, LookupError, yaml.YAMLError):
        raise InputError("its auth-provider is not written out plainly") from None
    return text.encode(encoding)


def _provider_config(text: str, user: str) -> Any:
    users = _entry(next(yaml.compose_all(text, yaml.SafeLoader)), "users")[1].value
    node, *_ = (each for each in users if _entry(each, "name")[1].value == user)
    for name in ("user", "auth-provider", "config"):
        _, node = _entry(node, name)
    return node


def _entry(mapping: Any, name: str) -> tuple[Any, Any]:
    """The nodes of a key and its value. Raises KeyError."""
    return {key.value: (key, value) for key, value in mapping.value}[name]


def _with_value(text: str, config: Any, name: str, token: str) -> str:
    with suppress(KeyError):
        key, value = _entry(config, name)
        return f"{text[: key.end_mark.index]}: {json.dumps(token)}{text[value.end_mark.index :]}"
    first = config.value[0][0].start_mark
    line_end = "\r\n" if "\r\n" in text else "\n"
    added = (
        f'"{name}": {json.dumps(token)}, '
        if config.flow_style
        else f"{name}: {json.dumps(token)}{line_end}{' ' * first.column}"
    )
    return text[: first.index] + added + text[first.index :]
