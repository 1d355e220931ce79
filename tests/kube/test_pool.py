import socket
import threading

import pytest

from lwsctl.kube.errors import NotSent
from lwsctl.kube.pool import Pool
from tests.support.scripted import CUT, Reply, Stream
from tests.support.waiting import eventually


def pool_for(url, **cluster):
    return Pool({"server": url} | cluster, {})


def get(pool):
    return pool.send("GET", "/x", (), None, 30)


@pytest.fixture
def accepted(server):
    """The server's end of each connection."""
    sockets, process = [], server.process_request
    server.process_request = lambda request, address: (sockets.append(request), process(request, address))
    return sockets


def test_one_connection_serves_request_after_request(server, accepted):
    pool = pool_for(server.url)
    server.script(Reply(b"one"), Reply(b"two"), Reply(b"three"))
    assert (get(pool).read(), b"".join(get(pool).pieces(2)), get(pool).read()) == (b"one", b"two", b"three")
    assert len(accepted) == 1


def test_a_connection_that_the_server_dropped_while_idle_costs_no_write(server, accepted):
    pool = pool_for(server.url)
    server.script(Reply(b"one"), Reply(b"two"))
    reply = get(pool)
    connection = reply._response.connection
    reply.read()
    accepted[0].shutdown(socket.SHUT_RDWR)
    eventually(lambda: not connection.is_connected)
    assert pool.send("POST", "/x", (), b"{}", 30).read() == b"two"


def test_a_write_that_is_cut_on_a_used_connection_is_not_sent_again(server):
    pool = pool_for(server.url)
    server.script(Reply(b"one"), CUT, Reply(b"two"))
    get(pool).read()
    with pytest.raises(ConnectionError) as caught:
        pool.send("POST", "/x", (), b"{}", 30)
    assert (isinstance(caught.value, NotSent), len(server.requests)) == (False, 2)


def test_the_rest_of_an_abandoned_reply_is_not_taken_for_the_next(server):
    pool = pool_for(server.url)
    server.script(Reply(b"abandoned"), Reply(b"next"))
    pieces = get(pool).pieces(2)
    next(pieces)
    pieces.close()
    assert get(pool).read() == b"next"


@pytest.mark.parametrize("read", [lambda reply: reply.read(), lambda reply: list(reply.pieces(2))])
def test_a_body_that_is_cut_short_is_a_fault(read):
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def answer():
            with listener.accept()[0] as connection:
                connection.recv(4096)
                connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf")

        threading.Thread(target=answer).start()
        with pytest.raises(ConnectionError, match="IncompleteRead"):
            read(get(pool_for(f"http://127.0.0.1:{listener.getsockname()[1]}")))


def test_abort_wakes_a_reader(server):
    server.script(Stream(b"first"))
    reply = get(pool_for(server.url))
    arrivals = reply.pieces(100)
    assert next(arrivals) == b"first"
    threading.Thread(target=reply.abort).start()
    with pytest.raises(ConnectionError):
        next(arrivals)


def test_a_proxy_that_forwards_is_told_the_server_and_its_own_credentials(server):
    server.script(Reply(b""))
    get(pool_for("http://[::1]:1/a b", **{"proxy-url": server.url.replace("//", "//me:pw@")})).read()
    (seen,) = server.requests
    assert (seen.path, seen.headers["Host"], seen.headers["Proxy-Authorization"]) == (
        "/a%20b/x",
        "[::1]:1",
        "Basic bWU6cHc=",
    )


@pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
def test_a_proxy_that_is_down_has_sent_nothing_and_its_password_is_not_told(scheme):
    with pytest.raises(NotSent, match="refused") as caught:
        get(pool_for("https://127.0.0.1:1", **{"proxy-url": f"{scheme}://me:secret@127.0.0.1:1"}))
    assert "secret" not in str(caught.value)
