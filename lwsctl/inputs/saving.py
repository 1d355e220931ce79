"""Writing a user's file so that nobody ever reads half of it."""

import tempfile
from pathlib import Path

from lwsctl.inputs.errors import InputError


def write_atomically(path: Path, text: str) -> None:
    try:
        if path.exists() and not path.is_file():
            path.write_text(text)  # a pipe or a device, which must not be replaced
            return
        path = path.resolve()
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".lwsctl-") as folder:
            draft = Path(folder) / "draft"
            draft.write_text(text, encoding="utf-8")
            draft.chmod(0o644)  # the container that reads it may run as another user
            draft.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
