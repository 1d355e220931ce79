"""Programs that Debian has and conda-forge lacks. They are unpacked into the user's cache, with no need of root."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import platformdirs
import pytest


def program_from_debian(name, package):
    """One on the PATH will do. Where there is neither that nor apt, the test is skipped."""
    unpacked = platformdirs.user_cache_path("lwsctl") / f"debian-{package}"
    if found := shutil.which(name) or shutil.which(name, path=unpacked / "usr/bin"):
        return found
    if not shutil.which("apt-get"):
        pytest.skip(f"put {name} on the PATH")
    unpacked.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=unpacked.parent) as scratch:
        apt = ["apt-get", "-qq", f"-oDir::State::Lists={scratch}", f"-oDir::Cache={scratch}"]
        subprocess.run([*apt, "update"], check=True)
        subprocess.run([*apt, "download", package], cwd=scratch, check=True)
        subprocess.run(["dpkg", "-x", *Path(scratch).glob("*.deb"), f"{scratch}/root"], check=True)
        Path(scratch, "root").replace(unpacked)
    return unpacked / "usr/bin" / name
