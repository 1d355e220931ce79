"""Opens connections to a server: its TLS settings, the user's certificate and the proxy."""

import base64
import os
import socket
import ssl
import tempfile
from pathlib import Path
from typing import cast
from urllib.parse import SplitResult, unquote, urlsplit

from lwsctl.inputs.documents import MIB, read_bytes
from lwsctl.inputs.errors import InputError
from lwsctl.kube.errors import CredentialsError
from lwsctl.kube.proxies import proxy_for
from lwsctl.kube.types.meta import Json

DEFAULT_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}

# As in client-go. Without probes, a load balancer drops a quiet watch and nobody learns of it.
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 9}
_SOCKET_OPTIONS: list[tuple[int, int, int | bytes]] = [
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *(
        (socket.IPPROTO_TCP, getattr(socket, name), value)
        for name, value in _KEEPALIVE.items()
        if hasattr(socket, name)
    ),
]


class Dialer:
    """For these sections of a kubeconfig. Raises CredentialsError."""

    def __init__(self, cluster: Json, user: Json) -> None:
        server = str(cluster["server"])
        self.url = urlsplit(server)
        self.address = _address_of(self.url)
        self.proxy = proxy_for(server, cluster.get("proxy-url") and str(cluster["proxy-url"]), os.environ)
        self._server_name = str(cluster.get("tls-server-name") or self.address[0]).rstrip(".")
        uses_tls = "https" in (self.url.scheme, self.proxy and self.proxy.scheme)
        # As in Go, an https:// proxy is checked against the cluster's authority.
        self._tls = _tls_context(cluster, user) if uses_tls else None

    @property
    def is_forwarded(self) -> bool:
        """Whether it is a proxy that reads the requests, which must then name the server and carry `proxy_headers`."""
        return self.proxy is not None and self.proxy.scheme.startswith("http") and self.url.scheme == "http"

    @property
    def proxy_headers(self) -> dict[str, str]:
        if self.proxy is None or not self.proxy.username:
            return {}
        return {"Proxy-Authorization": basic_authorization(*_login_of(self.proxy))}

    def dial(self, timeout: float) -> socket.socket:
        """A connection that is ready for a request. Raises OSError, or ValueError for a host that is no name."""
        peer, name = self.url, self._server_name
        if self.proxy is None:
            plain = socket.create_connection(self.address, timeout)
        elif self.proxy.scheme.startswith("socks"):
            plain = self._through_socks(self.proxy, timeout)
        elif self.is_forwarded:
            peer, name = self.proxy, self.proxy.hostname or ""
            plain = socket.create_connection(_address_of(peer), timeout)
        else:
            return self._through_tunnel(self.proxy, timeout)
        for option in _SOCKET_OPTIONS:
            plain.setsockopt(*option)
        return self._tls.wrap_socket(plain, server_hostname=name) if self._tls and peer.scheme == "https" else plain

    def _through_socks(self, proxy: SplitResult, timeout: float) -> socket.socket:
        import socks  # few need it

        (host, port), (username, password) = _address_of(proxy), _login_of(proxy)
        # Go lets the proxy resolve names, whichever of the two schemes is given.
        connected: socket.socket = socks.create_connection(
            self.address,
            timeout,
            proxy_type=socks.SOCKS5,
            proxy_addr=host,
            proxy_port=port,
            proxy_rdns=True,
            proxy_username=username or None,
            proxy_password=password or None,
        )
        return connected

    def _through_tunnel(self, proxy: SplitResult, timeout: float) -> socket.socket:
        # Unlike http.client it can run TLS inside a proxy's TLS. Few need it, and it is slow to import.
        import urllib3

        tunnel = urllib3.connection.HTTPSConnection(
            *_address_of(proxy),
            timeout=timeout,
            socket_options=_SOCKET_OPTIONS,
            proxy=urllib3.util.Url(proxy.scheme, host=proxy.hostname, port=proxy.port),
            proxy_config=urllib3.connection.ProxyConfig(self._tls, False, None, None),
            server_hostname=self._server_name,
            ssl_context=self._tls,
        )
        host, port = self.address
        tunnel.set_tunnel(f"[{host}]" if ":" in host else host, port, self.proxy_headers, proxy.scheme)
        try:
            tunnel.connect()
        except urllib3.exceptions.HTTPError as error:
            raise OSError(error.__cause__ or error) from None
        return cast("socket.socket", tunnel.sock)


def _address_of(url: SplitResult) -> tuple[str, int]:
    return url.hostname or "", url.port or DEFAULT_PORTS[url.scheme]


def _login_of(proxy: SplitResult) -> tuple[str, str]:
    return unquote(proxy.username or ""), unquote(proxy.password or "")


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
