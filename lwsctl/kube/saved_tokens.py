"""Puts refreshed tokens into a kubeconfig, and keeps its comments, order and quoting."""

import io
import json
import stat
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import tenacity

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
            original = path.read_bytes()
            _with_tokens(original, origin.name, {})
            write_atomically(path, original, like=path.stat())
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
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    encoding = json.detect_encoding(data)
    editor, written = YAML(), io.StringIO()
    editor.preserve_quotes = True
    editor.width = sys.maxsize  # a token is not folded over lines
    try:
        text = data.decode(encoding)
        config = editor.load(text)
        (entry, *_) = (entry for entry in config["users"] if str(entry["name"]) == user)
        entry["user"]["auth-provider"]["config"].update(tokens)
    except (ValueError, LookupError, TypeError, YAMLError):
        raise InputError("its auth-provider is not written out plainly") from None
    if text.lstrip().startswith("{"):
        json.dump(config, written, indent=2, default=str)
    else:
        editor.dump(config, written)
    return written.getvalue().encode(encoding)
