"""The connection pool for a cluster: its TLS settings, the user's certificate and the proxy."""

import base64
import os
import socket
import ssl
import tempfile
from pathlib import Path
from urllib.parse import SplitResult, unquote

import urllib3
from urllib3.connection import HTTPConnection

from lwsctl.inputs.documents import MIB, read_bytes
from lwsctl.inputs.errors import InputError
from lwsctl.kube.errors import CredentialsError
from lwsctl.kube.proxies import proxy_for
from lwsctl.kube.types.meta import Json

# Each watch holds a connection, and so does each worker in mid-request.
_MAX_IDLE_CONNECTIONS = 64
# As in client-go. Without probes, a load balancer drops a quiet watch and nobody learns of it.
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 9}
_SOCKET_OPTIONS = [
    *HTTPConnection.default_socket_options,
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *(
        (socket.IPPROTO_TCP, getattr(socket, name), value)
        for name, value in _KEEPALIVE.items()
        if hasattr(socket, name)
    ),
]


def open_pool(cluster: Json, user: Json) -> urllib3.PoolManager:
    """For these sections of a kubeconfig. Raises CredentialsError."""
    server = str(cluster["server"])
    proxy = proxy_for(server, cluster.get("proxy-url") and str(cluster["proxy-url"]), os.environ)
    # With retries, urllib3 would repeat writes, and sleep where nothing can interrupt it.
    options: Json = {"maxsize": _MAX_IDLE_CONNECTIONS, "retries": False, "socket_options": _SOCKET_OPTIONS}
    if server.startswith("https:"):
        options["ssl_context"] = context = _tls_context(cluster, user)
        options["cert_reqs"] = context.verify_mode
        options["server_hostname"] = cluster.get("tls-server-name")
    return _through(proxy, cluster, user, options) if proxy else urllib3.PoolManager(**options)


def _through(proxy: SplitResult, cluster: Json, user: Json, options: Json) -> urllib3.PoolManager:
    address = proxy.netloc.rpartition("@")[2]
    username, password = unquote(proxy.username or ""), unquote(proxy.password or "")
    if proxy.scheme.startswith("socks"):
        from urllib3.contrib.socks import SOCKSProxyManager  # few need it, and it is slow to import

        # Go lets the proxy resolve names, whichever of the two schemes is given.
        url = f"socks5h://{address}" if proxy.port else f"socks5h://{address}:1080"
        return SOCKSProxyManager(url, username or None, password or None, **options)
    return urllib3.ProxyManager(
        f"{proxy.scheme}://{address}",
        proxy_headers={"Proxy-Authorization": basic_authorization(username, password)} if username else None,
        proxy_ssl_context=_tls_context(cluster, user) if proxy.scheme == "https" else None,
        **options,
    )


def basic_authorization(username: str, password: str) -> str:
    return f"Basic {base64.b64encode(f'{username}:{password}'.encode()).decode()}"


def _tls_context(cluster: Json, user: Json) -> ssl.SSLContext:
    try:
        authority = _pem(cluster, "certificate-authority")
        context = ssl.create_default_context(cadata=authority and authority.decode("ascii", "ignore"))
        if certificate := _pem(user, "client-certificate"):
            # OpenSSL loads keys only from files. This one is gone at once, so that a crash leaves none behind.
            with tempfile.TemporaryDirectory(prefix="lwsctl-") as folder:
                (chain := Path(folder) / "chain").write_bytes(certificate + b"\n" + (_pem(user, "client-key") or b""))
                context.load_cert_chain(chain, password="")
    except (OSError, ValueError) as error:
        # The text of these errors may quote the secret.
        raise CredentialsError(f"the kubeconfig's certificates cannot be loaded ({type(error).__name__})") from None
    # Python 3.13 turned on checks that Go does not make and that many cluster CAs fail.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    # Go trusts whatever is in the bundle, be it a root or not.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if cluster.get("insecure-skip-tls-verify"):
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
    return context


def _pem(section: Json, name: str) -> bytes | None:
    """From `NAME-data`, or else from the file at `NAME`."""
    if inline := section.get(f"{name}-data"):
        return base64.b64decode(str(inline))
    if not section.get(name):
        return None
    try:
        return read_bytes(Path(section[name]), 32 * MIB)
    except InputError as error:
        raise CredentialsError(f"the kubeconfig's {name} {section[name]}: {error}") from None
