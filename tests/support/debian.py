"""Programs that Debian has and conda-forge lacks. They are unpacked into the user's cache, with no need of root."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import platformdirs
import pytest

from lwsctl.sandbox.binaries import find_binaries

# Debian's own root has these as links into /usr, and some packages still name them.
_MERGED_INTO_USR = ("bin", "sbin", "lib", "lib64")
_ARCHIVE, _KEYRING = "http://deb.debian.org/debian", "/usr/share/keyrings/debian-archive-keyring.gpg"


def program_from_debian(name, package):
    """One on the PATH will do. Where there is neither that nor apt, the test is skipped."""
    if found := shutil.which(name):
        return found
    if not shutil.which("apt-get"):
        pytest.skip(f"put {name} on the PATH")
    return unpacked_from_debian(package, [package], with_dependencies=False) / "usr/bin" / name


def alertmanager_in(folder):
    """The program, to be run in this folder.

    Debian's build has the path of its templates compiled in. One that was only unpacked gets a copy with another.
    """
    program = Path(program_from_debian("prometheus-alertmanager", "prometheus-alertmanager"))
    compiled_in = "/usr/share/prometheus/alertmanager"
    templates = program.parents[2] / compiled_in[1:]
    if str(templates) == compiled_in or not templates.exists():
        return program
    (folder / "templates").symlink_to(templates)
    copy = folder / "alertmanager"
    copy.write_bytes(program.read_bytes().replace(compiled_in.encode(), b"templates".ljust(len(compiled_in), b"/")))
    copy.chmod(0o755)
    return copy


def binaries_with_etcd_3_5(folder):
    """The sandbox's, with the etcd of Debian 13. On the sandbox's own, the API server cannot stream a list."""
    if not shutil.which("apt-get"):
        pytest.skip("it takes apt to fetch etcd 3.5")
    etcd = (
        unpacked_from_debian("etcd-trixie", ["etcd-server"], with_dependencies=False, suite="trixie") / "usr/bin/etcd"
    )
    for program in {program.name: program for program in (*find_binaries().iterdir(), etcd)}.values():
        (folder / program.name).symlink_to(program)
    return folder


def unpacked_from_debian(name, packages, *, with_dependencies=True, suite=None):
    """A folder with the files of these packages, and of whatever they need that this machine lacks."""
    unpacked = platformdirs.user_cache_path("lwsctl") / f"debian-{name}"
    if unpacked.exists():
        return unpacked
    unpacked.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=unpacked.parent) as scratch:
        root = Path(scratch, "root")
        for folder in _MERGED_INTO_USR:
            (root / "usr" / folder).mkdir(parents=True)
            (root / folder).symlink_to(f"usr/{folder}")
        for archive in _download(packages, Path(scratch, "apt"), with_dependencies, suite):
            files = subprocess.run(["dpkg-deb", "--fsys-tarfile", archive], check=True, stdout=subprocess.PIPE).stdout
            subprocess.run(
                ["tar", "-x", "--keep-directory-symlink", "--no-same-owner", "-C", root], input=files, check=True
            )
        root.replace(unpacked)
    return unpacked


def _download(packages, folder, with_dependencies, suite):
    apt = ["apt-get", "-qq", f"-oDir::State::Lists={folder}", f"-oDir::Cache={folder}", "-oDebug::NoLocking=1"]
    apt.append("-oAPT::Sandbox::User=root")  # apt's own user may be unable to reach the cache
    (folder / "archives/partial").mkdir(parents=True)
    if suite:
        (sources := folder.with_name("sources.list")).write_text(
            f"deb [signed-by={_KEYRING}] {_ARCHIVE} {suite} main\n"
        )
        apt += [f"-oDir::Etc::SourceList={sources}", "-oDir::Etc::SourceParts=-"]
    subprocess.run([*apt, "update"], check=True)
    if with_dependencies:
        subprocess.run([*apt, "install", "--download-only", "--no-install-recommends", *packages], check=True)
    else:
        subprocess.run([*apt, "download", *packages], cwd=folder, check=True)
    return folder.rglob("*.deb")
