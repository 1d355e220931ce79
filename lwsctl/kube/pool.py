"""The connection pool and the static credentials: the one place that uses the `kubernetes` package."""

import ssl
import tempfile
from collections.abc import Callable
from ipaddress import ip_address
from typing import Any

import urllib3

from lwsctl.kube.errors import CredentialsError
from lwsctl.kube.types.meta import Json

# Each watch holds a connection, and so does each worker in mid-request.
_MAX_IDLE_CONNECTIONS = 64
_INLINE_FIELDS = ("certificate-authority-data", "client-certificate-data", "client-key-data")


def open_pool(cluster: Json, user: Json) -> tuple[urllib3.PoolManager, Callable[[], str | None]]:
    """A pool for the cluster, and a function that gives the user's Authorization header, if they have one.

    `user` holds what the package handles well: certificates, a token, a password or an auth-provider.
    """
    # Importing the package takes a third of a second, which commands that work offline should not pay.
    from kubernetes.client import Configuration
    from kubernetes.client.rest import RESTClientObject
    from kubernetes.config import ConfigException, load_kube_config_from_dict

    config = Configuration()
    document = {
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": cluster}],
        "users": [{"name": "it", "user": user}],
    }
    # The package writes inline keys to files. They are loaded here and removed at once, so that a crash leaves none.
    inline = any(name in section for section in (cluster, user) for name in _INLINE_FIELDS)
    scratch = tempfile.TemporaryDirectory(prefix="lwsctl-") if inline else None
    try:
        load_kube_config_from_dict(
            document, client_configuration=config, persist_config=False, temp_file_path=scratch and scratch.name
        )
        context = _tls_context(config) if config.host.startswith("https:") else None
    except ConfigException as error:
        raise CredentialsError(f"the kubeconfig cannot be used: {error}") from None
    except Exception as error:
        # Bad base64, bad PEM or a failed OIDC refresh. The text of these errors may quote the secret.
        problem = type(error).__name__
        raise CredentialsError(f"the kubeconfig's certificates or credentials cannot be loaded ({problem})") from None
    finally:
        if scratch:
            scratch.cleanup()
    config.ssl_ca_cert = config.cert_file = config.key_file = None
    config.retries = False  # urllib3 would repeat writes, and sleep where nothing can interrupt it
    config.keep_alive = True
    # As in kubectl, proxy-url overrules the environment, whose proxies never apply to this machine itself.
    if cluster.get("proxy-url"):
        config.no_proxy = None
    elif _is_loopback(urllib3.util.parse_url(config.host).host or ""):
        config.proxy = None
    config.connection_pool_maxsize = _MAX_IDLE_CONNECTIONS
    try:
        pool: urllib3.PoolManager = RESTClientObject(config).pool_manager
    except (ImportError, ValueError):
        raise CredentialsError("the proxy cannot be used: it needs an http(s):// URL, or PySocks for SOCKS") from None
    if context:
        pool.connection_pool_kw["ssl_context"] = context
    if "auth-provider" in user and not config.api_key:
        raise CredentialsError("the kubeconfig's auth-provider gave no token; use an exec plugin instead")

    def authorization() -> str | None:
        try:
            header: str | None = config.get_api_key_with_prefix("BearerToken")
        except Exception as error:
            raise CredentialsError(f"the auth-provider's token cannot be refreshed ({type(error).__name__})") from None
        return header

    return pool, authorization


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def _tls_context(config: Any) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=config.ssl_ca_cert)
    # Python 3.13 turned on checks that Go does not make and that many cluster CAs fail.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if not config.verify_ssl:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
    if config.cert_file:
        context.load_cert_chain(config.cert_file, config.key_file, password="")
    return context
