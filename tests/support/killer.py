"""Runs lwsctl, and kills it with SIGKILL right after its Nth write: `python -m tests.support.killer N ARGUMENTS`."""

import itertools
import os
import signal
import sys

from lwsctl.cli.main import main
from lwsctl.kube.transport import Transport

last, writes, fetch = int(sys.argv.pop(1)), itertools.count(1), Transport.fetch


def counting(self, request):
    reply = fetch(self, request)
    if request.method != "GET" and not request.path.endswith(("events", "leases")) and next(writes) == last:
        os.kill(os.getpid(), signal.SIGKILL)
    return reply


Transport.fetch = counting
main(as_module=True)
