"""Writing a user's file so that nobody ever reads half of it."""

import os
import stat
import tempfile
from pathlib import Path

from lwsctl.errors import InputError


def write_atomically(path: Path, data: bytes, *, like: os.stat_result | None = None) -> None:
    """With `like`, it gets that mode and owner. Otherwise all may read it, as a container of another user must."""
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(data)  # a pipe or a device, which must not be replaced
            return
        path = path.resolve()
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".lwsctl-") as folder:
            draft = Path(folder) / "draft"
            draft.write_bytes(data)
            draft.chmod(stat.S_IMODE(like.st_mode) if like else 0o644)
            if like and like.st_uid != draft.stat().st_uid:
                os.chown(draft, like.st_uid, like.st_gid)  # as under sudo
            draft.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
