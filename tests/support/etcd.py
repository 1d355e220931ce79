"""The sandbox's etcd, which answers only on a socket in the sandbox's private folder."""

import json
import socket
from contextlib import closing
from http.client import HTTPConnection


def ask_etcd(control_plane, path, request):
    """Through its JSON gateway."""
    with closing(HTTPConnection("localhost")) as connection:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.connect(str(control_plane.etcd_socket))
        connection.request("POST", f"/v3/{path}", json.dumps(request))
        reply = connection.getresponse()
        body = reply.read()
    assert reply.status == 200, body
    return json.loads(body)
