import base64
import json
import ssl
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from lwsctl.kube import Client, CredentialsError, TransportError, Unauthorized, exec_plugin
from lwsctl.kube.credentials import Credentials
from lwsctl.kube.kubeconfig import Target, resolve_target
from lwsctl.kube.resources import NODES
from lwsctl.kube.transport import Transport
from lwsctl.sandbox.pki import write_certificate
from tests.support.scripted import Reply, ScriptedServer, refusal, thing

OK = Reply(thing("n", 1))


def plugin(source, **options):
    command = {"command": sys.executable, "args": ["-c", source]}
    return {"exec": command | {"apiVersion": "client.authentication.k8s.io/v1"} | options}


def printing(**status):
    return plugin(f"print({json.dumps({'status': status})!r})")


def credentials(user, now):
    return Credentials(Target({"server": "http://127.0.0.1:1"}, user, "ns"), lambda: now[0])


def bearer(source):
    return dict(source.session().headers)["Authorization"]


def jwt():
    return "e30." + base64.urlsafe_b64encode(b'{"exp":99999999999}').decode().rstrip("=") + ".c2ln"


@pytest.mark.parametrize(
    ("user", "header"),
    [
        ({"token": "abc"}, "Bearer abc"),
        ({"username": "me", "password": "pw"}, "Basic bWU6cHc="),
        (printing(token="issued"), "Bearer issued"),
        ({"auth-provider": {"name": "oidc", "config": {"id-token": jwt()}}}, f"Bearer {jwt()}"),
        ({}, None),
    ],
)
def test_each_kind_of_credential_reaches_the_wire(server, user, header):
    server.script(OK)
    server.client(user).get(NODES, None, "n")
    assert server.requests[0].headers["Authorization"] == header


def test_impersonation_is_sent(server):
    server.script(OK)
    user = {"as": "ci", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": {"x.io/scope": ["view"]}}
    server.client(user).get(NODES, None, "n")
    headers = server.requests[0].headers
    assert (headers["Impersonate-User"], headers["Impersonate-Uid"]) == ("ci", "7")
    assert headers.get_all("Impersonate-Group") == ["a", "b"]
    assert headers["Impersonate-Extra-x.io%2Fscope"] == "view"


def test_a_token_file_is_read_again_each_minute(tmp_path):
    path, now = tmp_path / "token", [0]
    path.write_text("one\n")
    source = credentials({"tokenFile": str(path)}, now)
    path.write_text("two\n")
    assert bearer(source) == "Bearer one"
    now[0] = 60
    assert bearer(source) == "Bearer two"


def test_a_401_refreshes_once(server, tmp_path):
    path = tmp_path / "token"
    path.write_text("old")
    client = server.client({"tokenFile": str(path)})
    path.write_text("new")
    server.script(refusal(401), OK, refusal(401), refusal(401))
    client.get(NODES, None, "n")
    with pytest.raises(Unauthorized):
        client.get(NODES, None, "n")
    assert [seen.headers["Authorization"] for seen in server.requests] == ["Bearer old"] + ["Bearer new"] * 3


def test_a_plugin_runs_once_for_each_expiry_however_many_threads_ask(tmp_path):
    reply, runs, now = tmp_path / "reply", tmp_path / "runs", [0]

    def issue(token):
        expiry = datetime.fromtimestamp(now[0] + 60, UTC).isoformat()
        reply.write_text(json.dumps({"status": {"token": token, "expirationTimestamp": expiry}}))

    issue("t0")
    source = credentials(plugin(f"open({str(runs)!r}, 'a').write('x'); print(open({str(reply)!r}).read())"), now)
    with ThreadPoolExecutor(8) as pool:
        for number in (1, 2, 3):
            now[0] += 60
            issue(f"t{number}")
            assert set(pool.map(bearer, [source] * 40)) == {f"Bearer t{number}"}
        list(pool.map(source.refresh, [source.session()] * 40))
    assert runs.read_text() == "x" * 5


@pytest.mark.parametrize(
    ("user", "cause"),
    [
        (plugin("import sys; sys.exit('please log in')"), "exited with 1"),
        (plugin("print('s3cret')"), "did not print an ExecCredential"),
        (printing(), "neither a token nor"),
        (plugin("", command="no-such-plugin", installHint="brew install it"), "brew install it"),
        (plugin("", interactiveMode="Always"), "needs a terminal"),
    ],
)
def test_a_failing_plugin_is_an_error(user, cause):
    with pytest.raises(CredentialsError, match=cause) as caught:
        credentials(user, [0])
    assert "s3cret" not in str(caught.value)


def test_a_plugin_that_hangs_is_ended(monkeypatch):
    monkeypatch.setattr(exec_plugin, "_TIMEOUT", 0.05)
    with pytest.raises(CredentialsError, match="no answer"):
        credentials(plugin("import threading; threading.Event().wait()"), [0])


@pytest.fixture
def mutual_tls(tmp_path):
    for name in ("server", "client"):
        write_certificate(tmp_path / f"{name}.crt", tmp_path / f"{name}.key", name)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tmp_path / "client.crt")
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.load_cert_chain(tmp_path / "server.crt", tmp_path / "server.key")
    context.verify_mode = ssl.CERT_REQUIRED
    with ScriptedServer(context) as server:
        server.script(OK)

        def get(user, authority="server.crt"):
            cluster = {"server": server.url, "certificate-authority": str(tmp_path / authority)}
            transport = Transport(server.url, Credentials(Target(cluster, user, "ns")), lambda _: None)
            return Client(transport).get(NODES, None, "n").metadata.name

        yield get


def test_an_inline_key_is_presented_and_leaves_no_file(mutual_tls, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    certificate, key = (base64.b64encode((tmp_path / f"client.{end}").read_bytes()).decode() for end in ("crt", "key"))
    assert mutual_tls({"client-certificate-data": certificate, "client-key-data": key}) == "n"
    assert not list(scratch.iterdir())


def test_a_certificate_from_a_plugin_is_presented(mutual_tls, tmp_path):
    certificate, key = ((tmp_path / f"client.{end}").read_text() for end in ("crt", "key"))
    assert mutual_tls(printing(clientCertificateData=certificate, clientKeyData=key)) == "n"


def test_a_server_signed_by_another_authority_is_refused(mutual_tls):
    with pytest.raises(TransportError, match="certificate verify failed"):
        mutual_tls({}, authority="client.crt")


def test_the_last_good_token_outlasts_an_empty_or_missing_file(tmp_path):
    (path := tmp_path / "token").write_text("first")
    source, seen = credentials({"tokenFile": str(path)}, now := [0]), []
    for change in (lambda: path.write_text(""), path.unlink, lambda: path.write_text("second")):
        change()
        now[0] += 61
        seen.append(bearer(source))
    assert seen == ["Bearer first", "Bearer first", "Bearer second"]


def test_the_first_clients_can_be_built_on_ten_threads_at_once():
    build = "Credentials(Target({'server': 'https://127.0.0.1:1'}, {}, 'ns'))"
    imports = "from concurrent.futures import *; from lwsctl.kube.credentials import Credentials, Target"
    code = f"{imports}; print(len(list(ThreadPoolExecutor(10).map(lambda _: {build}, range(10)))))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "10\n"


def test_no_plugin_runs_beside_a_client_certificate(mutual_tls, tmp_path):
    certificate = {"client-certificate": str(tmp_path / "client.crt"), "client-key": str(tmp_path / "client.key")}
    assert mutual_tls(certificate | plugin("raise SystemExit(1)")) == "n"


def test_a_plugin_is_told_the_authority_and_the_extension_with_its_types(tmp_path):
    write_certificate(tmp_path / "ca.crt", tmp_path / "ca.key", "ca")
    echo = "import json, os; print(json.dumps({'status': {'token': os.environ['KUBERNETES_EXEC_INFO']}}))"
    (path := tmp_path / "config").write_text(f"""
current-context: c
contexts: [{{name: c, context: {{cluster: 1, user: u}}}}]
users: [{{name: u, user: {json.dumps(plugin(echo, provideClusterInfo=True))}}}]
clusters:
- name: 1
  cluster:
    server: https://127.0.0.1:1
    certificate-authority: ca.crt
    extensions: [{{name: client.authentication.k8s.io/exec, extension: {{port: 8, debug: true, id: "8"}}}}]
""")
    told = json.loads(bearer(Credentials(resolve_target(path))).removeprefix("Bearer "))["spec"]["cluster"]
    assert told["config"] == {"port": 8, "debug": True, "id": "8"}
    assert base64.b64decode(told["certificate-authority-data"]) == (tmp_path / "ca.crt").read_bytes()
