import pytest
import yaml

from lwsctl.kube import CredentialsError, connect
from lwsctl.kube.kubeconfig import resolve_target


def config(name, *, current=True, namespace=None, cluster=None, user=None):
    context = {"cluster": name, "user": name, "namespace": namespace}
    return {
        "current-context": name if current else "",
        "contexts": [{"name": name, "context": context}],
        "clusters": [{"name": name, "cluster": cluster or {"server": f"https://{name}.invalid"}}],
        "users": [{"name": name, "user": user or {"token": "s3cret"}}],
    }


def save(path, document):
    path.parent.mkdir(exist_ok=True)
    path.write_text(yaml.safe_dump(document))
    return path


def test_of_a_list_the_first_current_context_wins_and_missing_or_empty_files_are_ignored(tmp_path):
    (tmp_path / "empty").touch()
    files = [tmp_path / "absent", tmp_path / "empty", save(tmp_path / "none", config("none", current=False))]
    files += [save(tmp_path / "dev", config("dev")), save(tmp_path / "prod", config("prod"))]
    environ = {"KUBECONFIG": ":".join(map(str, files))}
    assert resolve_target(environ=environ).server == "https://dev.invalid"
    assert resolve_target(context="prod", environ=environ).server == "https://prod.invalid"


def test_the_first_definition_of_a_name_wins_and_its_paths_are_relative_to_its_own_file(tmp_path):
    first = save(tmp_path / "a" / "config", config("x", user={"tokenFile": "t", "exec": {"command": "./bin/login"}}))
    second = save(tmp_path / "b" / "config", config("x"))
    user = resolve_target(environ={"KUBECONFIG": f"{first}:{second}"}).user
    assert user == {"tokenFile": str(tmp_path / "a/t"), "exec": {"command": str(tmp_path / "a/bin/login")}}


def test_an_explicit_file_is_used_alone_and_its_namespace_applies(tmp_path):
    environ = {"KUBECONFIG": str(save(tmp_path / "prod", config("prod")))}
    target = resolve_target(save(tmp_path / "dev", config("dev", namespace="ml")), environ=environ)
    assert (target.server, target.namespace) == ("https://dev.invalid", "ml")
    assert resolve_target(environ=environ).namespace == "default"
    for unusable in ("", tmp_path / "absent"):
        with pytest.raises(CredentialsError):
            resolve_target(unusable, environ=environ)


def test_a_pod_without_a_kubeconfig_uses_its_service_account(tmp_path):
    (tmp_path / "namespace").write_text("ml\n")
    environ = {"KUBERNETES_SERVICE_HOST": "::1", "KUBERNETES_SERVICE_PORT": "6443", "KUBECONFIG": "/nowhere"}
    target = resolve_target(environ=environ | {"LWSCTL_SERVICE_ACCOUNT_DIR": str(tmp_path)})
    assert (target.server, target.namespace) == ("https://[::1]:6443", "ml")
    assert target.user == {"tokenFile": str(tmp_path / "token")}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_a_file_saved_on_windows_reads_like_a_clean_one(tmp_path, encoding):
    path = tmp_path / "config"
    path.write_bytes(yaml.safe_dump(config("dev")).replace("\n", "\r\n").encode(encoding))
    assert resolve_target(path).server == "https://dev.invalid"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("users:\n- user: {token: s3cret\n  x: [", "not valid YAML"),
        ("s3cret", "Expected `object`"),
        ("clusters: s3cret", "clusters"),
        ("", "no current-context"),
        (config("a") | {"current-context": "b"}, "no context named 'b'"),
        (config("a") | {"users": None}, "no user named 'a'"),
        (config("a", cluster={"server": "https://me:s3cret@host"}), "server"),
        (config("a", cluster={"server": "https://h", "certificate-authority-data": "s3cret=="}), "certificates"),
        (config("a", cluster={"server": "https://h", "certificate-authority": "gone.crt"}), "gone.crt"),
        (config("a", user={"tokenFile": "gone"}), "No such file"),
        (config("a", user={"token": "s3cret\nX: y"}), "line break"),
        (config("a", user={"auth-provider": {"name": "azure"}}), "auth-provider"),
    ],
)
def test_a_broken_kubeconfig_gives_one_line_without_the_secret(tmp_path, content, cause):
    path = tmp_path / "config"
    path.write_text(content if isinstance(content, str) else yaml.safe_dump(content))
    with pytest.raises(CredentialsError, match=cause) as caught:
        connect(path)
    assert "s3cret" not in str(caught.value)
    assert "\n" not in str(caught.value)
