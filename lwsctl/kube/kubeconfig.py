"""Chooses the cluster, user and namespace by kubectl's rules."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from lwsctl.errors import InputError
from lwsctl.inputs.documents import yaml_documents
from lwsctl.inputs.files import MIB, read_file
from lwsctl.kube.decoding import without_nulls
from lwsctl.kube.errors import CredentialsError
from lwsctl.kube.types.meta import Json

SERVICE_ACCOUNT_DIR = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_MAX_BYTES = 32 * MIB
_PATH_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


@dataclass(frozen=True)
class UserOrigin:
    """The file that a user's section came from, and its name there."""

    path: Path
    name: str


@dataclass(frozen=True)
class Target:
    """One context's `cluster` and `user` sections, with absolute paths, and its namespace."""

    cluster: Json = field(repr=False)
    user: Json = field(repr=False)
    namespace: str
    origin: UserOrigin | None = None

    @property
    def server(self) -> str:
        return str(self.cluster["server"])


class _Context(msgspec.Struct):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Entry(msgspec.Struct):
    name: str = ""
    context: _Context = msgspec.field(default_factory=_Context)
    cluster: Json = {}
    user: Json = {}


class _File(msgspec.Struct, rename="kebab"):
    current_context: str = ""
    contexts: list[_Entry] = []
    clusters: list[_Entry] = []
    users: list[_Entry] = []


def resolve_target(
    kubeconfig: str | os.PathLike[str] | None = None,
    context: str | None = None,
    environ: Mapping[str, str] = os.environ,
) -> Target:
    """Looks at the given file, else the KUBECONFIG list, else ~/.kube/config, else the pod's service account.

    Of a list, missing files are ignored, and the first to set a name or the current context wins.
    """
    if kubeconfig is not None:
        if not os.fspath(kubeconfig):
            # An unset shell variable must not fall through to whatever cluster is the default.
            raise CredentialsError("the kubeconfig path is empty")
        paths = found = [Path(kubeconfig).expanduser()]
    else:
        listed = [Path(entry).expanduser() for entry in environ.get("KUBECONFIG", "").split(os.pathsep) if entry]
        paths = listed or [Path("~/.kube/config").expanduser()]
        found = [path for path in paths if os.path.exists(path)]  # noqa: PTH110 (Path.exists raises on EACCES)
    where = os.pathsep.join(map(str, paths))
    if found:
        return _select({path: _load(path) for path in found}, context, where)
    if context is None and environ.get("KUBERNETES_SERVICE_HOST"):
        return _in_cluster(environ)
    raise CredentialsError(f"no kubeconfig at {where}: give --kubeconfig or set KUBECONFIG")


def _load(path: Path) -> _File:
    try:
        text = read_file(path, _MAX_BYTES)
        parsed = msgspec.convert(without_nulls(next(yaml_documents(text), {})), _File)
        if any("extensions" in entry.cluster for entry in parsed.clusters):
            _type_the_extensions(parsed, text)
    except (InputError, msgspec.ValidationError) as error:
        raise CredentialsError(f"kubeconfig {path}: {error}") from None
    folder = path.absolute().parent
    for section in [entry.cluster for entry in parsed.clusters] + [entry.user for entry in parsed.users]:
        for name in [name for name, value in section.items() if value == ""]:
            del section[name]
        for name in section.keys() & _PATH_FIELDS:
            section[name] = str(folder / str(section[name]))
        plugin = section.get("exec")
        if isinstance(plugin, dict) and os.sep in str(plugin.get("command", "")):
            plugin["command"] = str(folder / str(plugin["command"]))
    return parsed


def _type_the_extensions(parsed: _File, text: str) -> None:
    """Everything else is read as text, so that a name or a token of digits stays one. These go to a plugin as JSON."""
    typed = without_nulls(next(yaml_documents(text, typed=True)))
    for entry, same in zip(parsed.clusters, typed["clusters"], strict=True):
        if "extensions" in entry.cluster:
            entry.cluster["extensions"] = same["cluster"]["extensions"]


def auth_provider(user: Json) -> tuple[str, Json]:
    """Its name and its `config`."""
    provider = user.get("auth-provider")
    if isinstance(provider, dict) and isinstance(config := provider.get("config"), dict):
        return str(provider.get("name")), config
    return "", {}


def provider_config(origin: UserOrigin) -> Json:
    """As it is in the file now."""
    return auth_provider(next((entry.user for entry in _load(origin.path).users if entry.name == origin.name), {}))[1]


def _select(files: Mapping[Path, _File], name: str | None, where: str) -> Target:
    def first(section: str, wanted: str) -> _Entry:
        for file in files.values():
            entries: list[_Entry] = getattr(file, f"{section}s")
            for entry in entries:
                if entry.name == wanted:
                    return entry
        raise CredentialsError(f"kubeconfig {where}: there is no {section} named {wanted!r}")

    if name is None:
        name = next((file.current_context for file in files.values() if file.current_context), None)
    if name is None:
        raise CredentialsError(f"kubeconfig {where}: no current-context is set; give --context")
    context = first("context", name).context
    cluster = first("cluster", context.cluster).cluster
    cluster["server"] = _server_url(str(cluster.get("server", "")), where)
    cluster["insecure-skip-tls-verify"] = str(cluster.get("insecure-skip-tls-verify")).lower() in ("true", "yes")
    user = first("user", context.user).user if context.user else {}
    path = next((path for path, file in files.items() if any(entry.user is user for entry in file.users)), None)
    return Target(
        cluster, user, context.namespace or "default", UserOrigin(path.absolute(), context.user) if path else None
    )


def _server_url(server: str, where: str) -> str:
    url = server if "://" in server else f"https://{server}"
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and "@" not in parts.netloc
    except ValueError:
        usable = False
    if not usable:
        raise CredentialsError(f"kubeconfig {where}: the cluster's server is not an https://host[:port] address")
    return url.rstrip("/")


def _in_cluster(environ: Mapping[str, str]) -> Target:
    folder = Path(environ.get("LWSCTL_SERVICE_ACCOUNT_DIR", SERVICE_ACCOUNT_DIR))
    host = environ["KUBERNETES_SERVICE_HOST"]
    address = f"[{host}]" if ":" in host else host
    try:
        namespace = (folder / "namespace").read_text().strip()
    except OSError as error:
        raise CredentialsError(f"no kubeconfig, and no service account at {folder}: {error.strerror}") from None
    cluster = {
        "server": f"https://{address}:{environ.get('KUBERNETES_SERVICE_PORT', '443')}",
        "certificate-authority": str(folder / "ca.crt"),
    }
    return Target(cluster, {"tokenFile": str(folder / "token")}, namespace)
