"""Each kubeconfig here is given to kubectl and to lwsctl."""

import base64
import json
import os
import subprocess
import sys
from http.server import ThreadingHTTPServer

import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from lwsctl.kube.client import connect, named
from lwsctl.kube.errors import TransportError
from lwsctl.kube.resources import CONFIG_MAPS
from lwsctl.sandbox.pki import write_certificate, write_key
from tests.support.cluster import LWSCTL
from tests.support.relays import QuietHandler, http_proxy, jwt, rotating_provider, serving, socks_proxy

FAR = "https://api.corp.test:6443"


class Both:
    def __init__(self, sandbox, folder):
        self.sandbox, self.path = sandbox, folder / "config"
        self.document = yaml.safe_load(sandbox.kubeconfig.read_text())
        self.cluster, self.user = self.document["clusters"][0]["cluster"], self.document["users"][0]["user"]
        self.port = sandbox.control_plane.port
        self.tls = folder / "own.crt", folder / "own.key"
        write_certificate(*self.tls, name="own")

    def save(self):
        self.path.write_text(f"# mine\n{yaml.safe_dump(self.document)}")
        return self

    def run(self, **environment):
        clean = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
        options = {"env": clean | environment, "capture_output": True, "text": True, "stdin": subprocess.DEVNULL}
        commands = ([*LWSCTL, "node", "list"], [self.sandbox.kubectl, "get", "--raw", "/api/v1/nodes"])
        return [subprocess.run([*command, "--kubeconfig", self.path], **options) for command in commands]

    def work(self, **environment):
        done = self.run(**environment)
        assert [(each.returncode, each.stderr) for each in done if each.returncode] == []
        return done


@pytest.fixture
def both(sandbox, tmp_path):
    return Both(sandbox, tmp_path)


def test_a_proxy_gets_the_credentials_in_its_url(both):
    with http_proxy(both.port) as proxy:
        both.cluster["proxy-url"] = f"http://me:p%40ss@{proxy.address}"
        both.save().work()
    assert set(proxy.seen) == {f"Basic {base64.b64encode(b'me:p@ss').decode()}"}


def test_an_https_proxy_may_be_signed_by_the_clusters_authority(both):
    bundle = both.sandbox.control_plane.certificate.read_bytes() + both.tls[0].read_bytes()
    with http_proxy(both.port, both.tls) as proxy:
        both.cluster["proxy-url"] = f"https://{proxy.address}"
        both.cluster["certificate-authority-data"] = base64.b64encode(bundle).decode()
        both.save().work()
    assert len(proxy.seen) >= 2


@pytest.mark.parametrize("secure", [False, True])
def test_a_tunnel_to_a_server_of_another_name_is_refused(both, secure):
    bundle = both.sandbox.control_plane.certificate.read_bytes() + both.tls[0].read_bytes()
    with http_proxy(both.port, both.tls if secure else None) as proxy:
        both.cluster |= {"server": FAR, "proxy-url": f"{'https' if secure else 'http'}://{proxy.address}"}
        both.cluster["certificate-authority-data"] = base64.b64encode(bundle).decode()
        done = both.save().run()
    assert [(each.returncode, "certificate" in each.stderr) for each in done] == [(1, True)] * 2


def test_a_watch_through_an_https_proxy_can_be_aborted(both):
    bundle = both.sandbox.control_plane.certificate.read_bytes() + both.tls[0].read_bytes()
    with http_proxy(both.port, both.tls) as proxy:
        both.cluster["proxy-url"] = f"https://{proxy.address}"
        both.cluster["certificate-authority-data"] = base64.b64encode(bundle).decode()
        client, scope = connect(both.save().path), named("default", "tunnelled")
        version = client.snapshot(CONFIG_MAPS, scope)[0].resource_version
        watch = client.watch(CONFIG_MAPS, scope, resource_version=version, seconds=600, silence=600)
        client.create(CONFIG_MAPS, {"metadata": {"name": "tunnelled", "namespace": "default"}})
        events = iter(watch)
        assert next(events).type == "ADDED"
        watch.abort()
        with pytest.raises(TransportError):
            next(events)


def test_a_socks_proxy_resolves_the_name(both):
    with socks_proxy(both.port) as proxy:
        both.cluster |= {"server": FAR, "tls-server-name": "localhost", "proxy-url": f"socks5://{proxy.address}"}
        both.save().work()
    assert set(proxy.seen) == {b"api.corp.test"}


def test_the_environments_proxy_needs_no_scheme(both):
    with http_proxy(both.port) as proxy:
        both.cluster |= {"server": FAR, "tls-server-name": "localhost"}
        both.save().work(HTTPS_PROXY=proxy.address, NO_PROXY="*.other.test")
    assert len(proxy.seen) >= 2


def test_a_plugin_is_heard_without_a_terminal(both):
    reply = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "kind": "ExecCredential",
        "status": {"token": both.user.pop("token")},
    }
    code = f"import sys; print('enter code ABCD', file=sys.stderr); print({json.dumps(reply)!r})"
    both.user["exec"] = {
        "apiVersion": reply["apiVersion"],
        "command": sys.executable,
        "args": ["-c", code],
        "interactiveMode": "Never",
    }
    assert ["enter code ABCD" in each.stderr for each in both.save().work()] == [True, True]


class NoNodes(QuietHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"metadata": {"resourceVersion": "1"}, "items": []}')


def test_a_bundle_may_hold_an_intermediate_alone(both, tmp_path):
    model = x509.load_pem_x509_certificate(both.tls[0].read_bytes())
    keys = {name: write_key(tmp_path / f"{name}.key") for name in ("root", "middle", "leaf")}
    for name, issuer in (("middle", "root"), ("leaf", "middle")):
        names = (x509.Name.from_rfc4514_string(f"CN={each}") for each in (issuer, name))
        times = model.not_valid_before_utc, model.not_valid_after_utc
        made = x509.CertificateBuilder(*names, keys[name].public_key(), 1, *times, list(model.extensions))
        (tmp_path / f"{name}.crt").write_bytes(
            made.sign(keys[issuer], hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
        )
    with serving(
        ThreadingHTTPServer(("127.0.0.1", 0), NoNodes), (tmp_path / "leaf.crt", tmp_path / "leaf.key")
    ) as server:
        both.cluster.clear()
        both.cluster |= {"server": f"https://{server.address}", "certificate-authority": "middle.crt"}
        both.save().work()


@pytest.fixture
def provider(both):
    with (
        rotating_provider(both.tls) as idp,
        serving(ThreadingHTTPServer(("127.0.0.1", 0), NoNodes), both.tls) as server,
    ):
        both.cluster.clear()
        both.cluster |= {"server": f"https://{server.address}", "certificate-authority": str(both.tls[0])}
        idp.config = {"idp-issuer-url": f"https://{idp.address}", "client-id": "me", "refresh-token": "r0"}
        both.user.clear()
        both.user["auth-provider"] = {"name": "oidc", "config": idp.config}
        yield idp


def test_a_rotating_refresh_token_is_shared_with_kubectl(both, provider):
    provider.config["idp-certificate-authority"] = str(both.tls[0])
    both.save()
    for _ in range(2):
        both.work()
    assert len(provider.seen) >= 4


@pytest.mark.parametrize(("dump", "encoding"), [(yaml.safe_dump, "utf-8"), (json.dumps, "utf-16")])
def test_saving_a_token_keeps_the_mode_the_link_and_everything_else(both, provider, dump, encoding):
    provider.config["idp-certificate-authority"] = str(both.tls[0])
    real = both.path.with_name("real")
    real.write_text(f"# café\n{dump(both.document)}", encoding)
    real.chmod(0o640)
    both.path.symlink_to(real)
    connect(both.path)
    provider.config |= {"refresh-token": "r1", "id-token": jwt(1)}
    assert (yaml.safe_load(real.read_text(encoding)), real.stat().st_mode & 0o777) == (both.document, 0o640)
    assert real.read_text(encoding).startswith("# café\n")


def test_a_provider_that_cannot_be_verified_gets_no_token(both, provider):
    ours, theirs = both.save().run()
    assert (ours.returncode, theirs.returncode, provider.seen) == (1, 1, [])
    assert "CERTIFICATE_VERIFY_FAILED" in ours.stderr
