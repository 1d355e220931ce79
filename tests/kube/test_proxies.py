import pytest

from lwsctl.kube.proxies import proxy_for


@pytest.mark.parametrize(
    ("server", "no_proxy", "direct"),
    [
        ("api.corp.test", "*.corp.test", True),
        ("corp.test", "*.corp.test", False),
        ("api.corp.test", "x, .CORP.test", True),
        ("corp.test", "corp.test", True),
        ("notcorp.test", "corp.test", False),
        ("corp.test:6443", "corp.test:443", False),
        ("corp.test:6443", "corp.test:6443", True),
        ("192.0.2.7", "192.0.2.0/24", True),
        ("[2001:db8::1]", "2001:db8::1", True),
        ("corp.test", "*", True),
        ("corp.test", "", False),
    ],
)
def test_no_proxy_is_read_as_go_reads_it(server, no_proxy, direct):
    assert (
        proxy_for(f"https://{server}", None, {"HTTPS_PROXY": "127.0.0.1:1", "NO_PROXY": no_proxy}) is None
    ) is direct
