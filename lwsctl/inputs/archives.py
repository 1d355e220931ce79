"""Finds the files in folders and archives. Nothing is unpacked to disk."""

import gzip
import io
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from lwsctl.errors import InputError
from lwsctl.inputs.files import GZIP_MAGIC, naming_input, read_bytes, too_large

_ZIP_MAGIC = b"PK\x03\x04"
_TAR_MAGIC, _TAR_MAGIC_AT = b"ustar", 257
_PACKED = (".gz", ".tgz", ".tar", ".zip")
_MAX_NESTING = 4
MAX_FILES = 200_000


class Unpacker:
    """Reads files of at most `limit` bytes in all, once unpacked.

    In a folder or an archive, it takes only the names that end as one of `wanted` does, and other archives.
    """

    def __init__(self, limit: int, wanted: tuple[str, ...]) -> None:
        self._limit = self._left = limit
        self._wanted = wanted + _PACKED
        self._files = 0

    def read(self, filename: str) -> Iterator[tuple[str, bytes]]:
        """Each file's name and content. Raises InputError, which names the file."""
        path = None if filename == "-" else Path(filename)
        if path and path.is_dir():
            for other in sorted(path.rglob("*")):
                if self._wants(other.relative_to(path).as_posix()) and other.is_file():
                    yield from self.read(str(other))
            return
        with naming_input(filename):
            data = read_bytes(path, self._limit)
        yield from self._unpack(filename, data, 0)

    def _wants(self, name: str) -> bool:
        self._files += 1
        if self._files > MAX_FILES:
            raise InputError(f"there are more files than the limit of {MAX_FILES:,}")
        # macOS puts a hidden `._name` beside each file that it packs.
        return name.lower().endswith(self._wanted) and not Path(name).name.startswith(".")

    def _unpack(self, name: str, data: bytes, depth: int) -> Iterator[tuple[str, bytes]]:
        with naming_input(name):
            try:
                members = self._members(name, data)
            except (OSError, EOFError, zlib.error, tarfile.TarError, zipfile.BadZipFile, RuntimeError) as error:
                raise InputError(f"it cannot be unpacked: {error}") from None
            if members is None:
                self._left -= self._within_limit(len(data))
            elif depth == _MAX_NESTING:
                raise InputError(f"archives are nested deeper than the limit of {_MAX_NESTING}")
        if members is None:
            yield name, data
        for member_name, content in members or ():
            yield from self._unpack(member_name, content, depth + 1)

    def _members(self, name: str, data: bytes) -> list[tuple[str, bytes]] | None:
        """None if it is no archive. Sizes are checked before anything is held in memory."""
        packed = io.BytesIO(data)
        if data.startswith(GZIP_MAGIC):
            self._within_limit(gzip.GzipFile(fileobj=packed).seek(self._left + 1))
            return [(name, gzip.decompress(data))]
        if data.startswith(_ZIP_MAGIC):
            with zipfile.ZipFile(packed) as zipped:
                entries = [zip_info for zip_info in zipped.infolist() if self._wants(zip_info.filename)]
                self._within_limit(sum(zip_info.file_size for zip_info in entries))
                return [
                    (f"{name}: {zip_info.filename}", zipped.open(zip_info).read(zip_info.file_size))
                    for zip_info in entries
                ]
        if data.startswith(_TAR_MAGIC, _TAR_MAGIC_AT):
            with tarfile.open(fileobj=packed) as tar:
                files = [tar_info for tar_info in tar if self._wants(tar_info.name) and tar_info.isfile()]
                self._within_limit(sum(tar_info.size for tar_info in files))
                return [
                    (f"{name}: {tar_info.name}", stream.read())
                    for tar_info in files
                    if (stream := tar.extractfile(tar_info))
                ]
        return None

    def _within_limit(self, size: int) -> int:
        if size > self._left:
            raise InputError(f"{too_large(self._limit)}, unpacked and with the files before it")
        return size
