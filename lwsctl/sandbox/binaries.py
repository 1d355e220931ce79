"""Finds the control plane's programs, downloading them from conda-forge the first time."""

import asyncio
import os
import platform
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import filelock
import platformdirs

from lwsctl.sandbox.processes import SandboxError

KUBERNETES_VERSION = "1.34.3"
SETTING = "LWSCTL_SANDBOX_BINARIES"

_PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
_PACKAGES = (f"kubernetes-server={KUBERNETES_VERSION}", f"kubernetes-client={KUBERNETES_VERSION}", "etcd=3.4")


def find_binaries(given: Path | None = None) -> Path:
    """The folder that holds them: `given`, else the one that the setting names, else the user's cache."""
    if given is None and os.environ.get(SETTING):
        given = Path(os.environ[SETTING])
    if given is not None:
        if missing := _missing(given, _PROGRAMS):
            raise SandboxError(f"{given} lacks {', '.join(missing)}")
        return given.absolute()
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise SandboxError(
            f"the sandbox downloads its programs for Linux x86_64 only, not {platform.system()} {platform.machine()}; "
            f"set {SETTING} to a folder that holds {', '.join(_PROGRAMS)}"
        )
    return from_conda_forge(f"kubernetes-{KUBERNETES_VERSION}", _PACKAGES, _PROGRAMS)


def from_conda_forge(name: str, packages: Sequence[str], programs: Sequence[str]) -> Path:
    """The folder of these packages' programs, in the user's cache under `name`."""
    cache = platformdirs.user_cache_path("lwsctl")
    prefix = cache / name
    finished = prefix / "finished"

    def is_complete() -> bool:
        return finished.exists() and not _missing(prefix / "bin", programs)

    if is_complete():  # without the lock, since a cache that is full may be read-only
        return prefix / "bin"
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(cache / "download.lock"):
            if not is_complete():
                shutil.rmtree(prefix, ignore_errors=True)
                _download(packages, prefix, cache / "download")
                finished.touch()
    except OSError as error:
        raise SandboxError(f"cannot write to the cache {cache}: {error.strerror}") from None
    return prefix / "bin"


def _missing(folder: Path, programs: Sequence[str]) -> list[str]:
    return [name for name in programs if not os.access(folder / name, os.X_OK)]


def _download(packages: Sequence[str], prefix: Path, scratch: Path) -> None:
    import rattler  # large, and needed only this once

    async def install() -> None:
        records = await rattler.solve(
            ["conda-forge"],
            packages,
            gateway=rattler.Gateway(cache_dir=scratch / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=scratch / "packages", show_progress=True)

    print(f"Downloading {', '.join(packages)} (once) into {prefix}", file=sys.stderr)
    try:
        asyncio.run(install())
    except Exception as error:  # rattler's errors share no base class
        cause = " ".join(str(error).split())
        raise SandboxError(f"the download from conda-forge failed ({cause}); {SETTING} can name your own") from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
