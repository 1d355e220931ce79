"""Runs a command of lwsctl in a process that is forked from one which has imported it.

Imports are nearly all of a short command's time, and the suite runs hundreds. Controllers are not forked, since they
would share one seed for their hashes, and so agree on the order of every set.
"""

import multiprocessing
import os
import subprocess
import sys

from lwsctl.cli.main import cli, main

_FORKS = multiprocessing.get_context("forkserver")
_COMMANDS = [f"lwsctl.cli.{name.replace('-', '_')}" for name in cli.list_commands(None)]
_FORKS.set_forkserver_preload([*_COMMANDS, "lwsctl.kube.pool", "tests.support.forking"])


class Forked:
    """Has the methods of `subprocess.Popen` that the tests use."""

    def __init__(self, arguments, stdout, stderr, env):
        self._arguments = arguments
        self._process = _FORKS.Process(target=_run, args=(arguments, stdout.name, stderr.name, env), daemon=True)
        self._process.start()

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self._arguments, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self._process.pid, number)


def _run(arguments, stdout, stderr, env):
    for stream, path in ((sys.stdout, stdout), (sys.stderr, stderr)):
        os.dup2(os.open(path, os.O_WRONLY), stream.fileno())
    os.environ.clear()
    os.environ.update(env)
    sys.argv = ["lwsctl", *arguments]
    main(as_module=True)
