"""The programs and images that real nodes need. Each is fetched or built once, and kept in the user's cache."""

import hashlib
import ssl
import sys

import platformdirs

from lwsctl import __version__
from lwsctl.sandbox.binaries import from_conda_forge
from tests.e2e.namespaces import SCRATCH, CannotRun, run_unprivileged
from tests.support import ROOT
from tests.support.debian import unpacked_from_debian

CACHE = platformdirs.user_cache_path("lwsctl")
BASE_REPOSITORY = "localhost/base"
BASE_IMAGE = f"{BASE_REPOSITORY}:1"
"""Debian with Python. It stands in for the Dockerfile's base, and is also the pause image and that of the ranks."""
LWSCTL_REPOSITORY = "localhost/lwsctl"

_IMAGES = CACHE / "images"
_TOOLS = (
    *("containerd", "runc", "containernetworking-plugins", "iproute2"),
    *("buildah", "debootstrap", "debian-archive-keyring"),
)
_BUILT_FROM = ("Dockerfile", "pyproject.toml", "constraints.txt", "README.md", "LICENSE", "lwsctl", "manifests/base")
_BUILDAH = f"""
    exec 3>&1 >&2
    echo '{{"default": [{{"type": "insecureAcceptAnything"}}]}}' > {SCRATCH}/policy.json
    export BUILDAH_ISOLATION=chroot XDG_RUNTIME_DIR={SCRATCH}
    buildah() {{ command buildah --root {SCRATCH}/images --runroot {SCRATCH}/run --storage-driver vfs "$@"; }}
    policy=--signature-policy={SCRATCH}/policy.json
    save() {{ buildah push -q $policy "$1" "docker-archive:{SCRATCH}/image.tar:$1"; cat {SCRATCH}/image.tar >&3; }}
"""


def tools():
    return unpacked_from_debian("node-tools", _TOOLS)


def torch():
    """The folder of a Python that has it. Pods mount that, which spares three nodes an image of a gigabyte."""
    return from_conda_forge("torch-2", ["python=3.12", "pytorch 2.* cpu_generic*", "numpy"], ["torchrun"]).parent


def images():
    """The archives to load into a node."""
    return [_base_image(), _lwsctl_image()]


def _base_image():
    script = f"""
        root={SCRATCH}/root
        container=lxc debootstrap --variant=minbase --include=python3-venv,ca-certificates trixie $root
        rm -r $root/var/cache/apt $root/var/lib/apt/lists $root/usr/share/doc $root/usr/share/locale
        made=$(buildah from $policy scratch)
        buildah copy -q $policy "$made" $root /
        buildah config --env PATH=/usr/bin --cmd 'sleep infinity' "$made"
        buildah commit -q $policy "$made" {BASE_IMAGE}
        save {BASE_IMAGE}
    """
    return _built(_IMAGES / "base.tar", script)


def _lwsctl_image():
    """It is built again whenever a file that goes into it has changed."""
    digest = hashlib.sha256()
    for path in sorted(path for name in _BUILT_FROM for path in (ROOT / name, *(ROOT / name).rglob("*"))):
        if path.is_file() and path.suffix != ".pyc":
            digest.update(str(path.relative_to(ROOT)).encode() + path.read_bytes())
    archive = _IMAGES / f"lwsctl-{digest.hexdigest()[:12]}.tar"
    for outdated in set(_IMAGES.glob("lwsctl-*.tar")) - {archive}:
        outdated.unlink()
    # pip, in the build, must trust what this machine trusts.
    script = f"""
        buildah pull -q $policy "docker-archive:$1"
        buildah build -q $policy --pull-never --build-arg BASE_IMAGE={BASE_IMAGE} \\
            --volume "$3:/etc/ssl/certs/ca-certificates.crt:ro" --tag {LWSCTL_REPOSITORY}:{__version__} "$2"
        save {LWSCTL_REPOSITORY}:{__version__}
    """
    return _built(archive, script, _base_image(), ROOT, ssl.get_default_verify_paths().cafile)


def _built(archive, script, *arguments):
    if archive.exists():
        return archive
    print(f"Building {archive}", file=sys.stderr)
    archive.parent.mkdir(exist_ok=True)
    partial = archive.with_suffix(".part")
    try:
        with partial.open("wb") as output:
            command = ["bash", "-euc", _BUILDAH + script, "build", *arguments]
            code = run_unprivileged(command, tools=tools(), readable=[CACHE, ROOT], online=True, stdout=output)
        if code:
            raise CannotRun(f"{archive.name} could not be built; the lines above say why")
        return partial.replace(archive)
    finally:
        partial.unlink(missing_ok=True)
