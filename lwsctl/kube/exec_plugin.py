"""Runs a kubeconfig's credential plugin.

As under kubectl, it writes to our standard error, where it may ask for a login.
"""

import base64
import os
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import msgspec

from lwsctl.errors import InputError
from lwsctl.inputs.files import MIB, read_bytes
from lwsctl.kube.errors import CredentialsError
from lwsctl.kube.types.meta import Json

_TIMEOUT = 900.0  # someone may be logging in through a browser, and device codes last about this long
_CLUSTER_FIELDS = ("server", "tls-server-name", "insecure-skip-tls-verify", "certificate-authority-data", "proxy-url")


class _Variable(msgspec.Struct):
    name: str
    value: str = ""


class _Plugin(msgspec.Struct, rename="camel"):
    command: str
    api_version: str
    args: list[str] = []
    env: list[_Variable] = []
    install_hint: str = ""
    interactive_mode: str = "IfAvailable"
    provide_cluster_info: bool = False


class Issued(msgspec.Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _Reply(msgspec.Struct):
    status: Issued


def run_plugin(config: Json, cluster: Json) -> Issued:
    """A token or a client certificate. Anything else is a CredentialsError, never an anonymous request."""
    try:
        plugin = msgspec.convert(config, _Plugin, strict=False)
    except msgspec.ValidationError as error:
        raise CredentialsError(f"the kubeconfig's exec section is not valid: {error}") from None
    name = f"credential plugin {plugin.command}"
    interactive = plugin.interactive_mode != "Never" and sys.stdin is not None and sys.stdin.isatty()
    if plugin.interactive_mode == "Always" and not interactive:
        raise CredentialsError(f"{name} needs a terminal")
    environment = os.environ | {variable.name: variable.value for variable in plugin.env}
    environment["KUBERNETES_EXEC_INFO"] = _exec_info(plugin, cluster, interactive)
    try:
        done = subprocess.run(
            [plugin.command, *plugin.args],
            env=environment,
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            timeout=_TIMEOUT,
        )
    except OSError as error:
        raise CredentialsError(_one_line(f"{name}: {error.strerror}. {plugin.install_hint}")) from None
    except subprocess.TimeoutExpired as error:
        raise CredentialsError(f"{name} gave no answer in {error.timeout:.0f} s") from None
    if done.returncode:
        raise CredentialsError(f"{name} exited with {done.returncode}")
    try:
        issued = msgspec.json.decode(done.stdout, type=_Reply).status
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise CredentialsError(f"{name} did not print an ExecCredential") from None
    if not (issued.token or (issued.client_certificate_data and issued.client_key_data)):
        raise CredentialsError(f"{name} gave neither a token nor a certificate with its key")
    return issued


def _exec_info(plugin: _Plugin, cluster: Json, interactive: bool) -> str:
    spec: Json = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = {name: cluster[name] for name in _CLUSTER_FIELDS if name in cluster}
        if "certificate-authority" in cluster and "certificate-authority-data" not in cluster:
            spec["cluster"]["certificate-authority-data"] = _read_authority(Path(cluster["certificate-authority"]))
        for extension in cluster.get("extensions", ()):
            if extension.get("name") == "client.authentication.k8s.io/exec":
                spec["cluster"]["config"] = extension.get("extension")
    return msgspec.json.encode({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}).decode()


def _read_authority(path: Path) -> str:
    try:
        return base64.b64encode(read_bytes(path, 32 * MIB)).decode()
    except InputError as error:
        raise CredentialsError(f"the kubeconfig's certificate-authority {path}: {error}") from None


def _one_line(text: str) -> str:
    return " ".join(text.split())
