"""Which proxy a server is reached through, by Go's rules, which are kubectl's."""

from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import SplitResult, urlsplit

from lwsctl.inputs.text import is_ip
from lwsctl.kube.errors import CredentialsError

_SCHEMES = ("http", "https", "socks5", "socks5h")


def proxy_for(server: str, proxy_url: str | None, environ: Mapping[str, str]) -> SplitResult | None:
    """`proxy_url` overrules the environment, whose proxies never apply to this machine itself."""

    def setting(name: str) -> str:
        return environ.get(name.upper()) or environ.get(name.lower(), "")

    target = urlsplit(server)
    host, port = target.hostname or "", target.port or (443 if target.scheme == "https" else 80)
    if not proxy_url:
        exceptions = setting("no_proxy").lower().split(",")
        if _is_loopback(host) or any(_covers(exception.strip(), host, port) for exception in exceptions):
            return None
        if not (proxy_url := setting(f"{target.scheme}_proxy")):
            return None
    with suppress(ValueError):
        proxy = urlsplit(proxy_url if "://" in proxy_url else f"http://{proxy_url}")
        if proxy.scheme in _SCHEMES and proxy.hostname and proxy.port != 0:
            return proxy
    raise CredentialsError("the proxy cannot be used: it needs an http://, https:// or socks5:// URL")


def _is_loopback(host: str) -> bool:
    return host == "localhost" or (is_ip(host) and ip_address(host).is_loopback)


def _covers(entry: str, host: str, port: int) -> bool:
    """`corp.test` covers itself and its subdomains. `.corp.test` and `*.corp.test` cover only the subdomains."""
    if entry == "*":
        return True
    name, _, own_port = entry.rpartition(":")
    if name and own_port.isdecimal() and not is_ip(entry):
        return own_port == str(port) and _covers(name.strip("[]"), host, port)
    if is_ip(host):
        with suppress(ValueError):
            return ip_address(host) in ip_network(entry, strict=False)
        return False
    domain = entry.removeprefix("*") if entry.startswith("*.") else entry
    return bool(domain) and (host == domain or host.endswith(f".{domain.removeprefix('.')}"))
