"""`make e2e`: gets what real nodes need, and runs this folder's tests beside them. Arguments go to pytest."""

import signal
import sys
from pathlib import Path

from lwsctl.sandbox import SandboxError
from lwsctl.sandbox.binaries import find_binaries
from tests.e2e import supplies
from tests.e2e.namespaces import CannotRun, require_user_namespaces, run_unprivileged
from tests.support import ROOT
from tests.support.groups import real_lws
from tests.support.helm import find_helm


def main(arguments):
    require_user_namespaces()
    # Inside there is no network, so everything is fetched now.
    readable = [supplies.CACHE, find_binaries(), find_helm().parent, supplies.torch()]
    supplies.images()
    readable += [ROOT, Path(sys.prefix), Path(sys.base_prefix)]
    if lws := real_lws():
        readable += [lws.program.parent, lws.manifests]
    pytest = [
        sys.executable,
        "-m",
        "pytest",
        "-p",
        "no:cacheprovider",
        "-v",
        "--tb=short",
        "--durations=5",
        "tests/e2e",
        *arguments,
    ]
    env = {"XDG_CACHE_HOME": str(supplies.CACHE.parent), "PYTHONDONTWRITEBYTECODE": "1"}
    return run_unprivileged(pytest, tools=supplies.tools(), readable=readable, env=env)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main(sys.argv[1:]))
    except (CannotRun, SandboxError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
