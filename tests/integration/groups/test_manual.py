"""The commands of the README and the walk-through, run as they are printed."""

import re
import shlex

from tests.support import ROOT
from tests.support.waiting import eventually

# What starts the tests themselves, or installs them.
NOT_RUN = ("make ", "pip ")


def commands_in(page):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    return [line for block in blocks for line in block.splitlines() if not line.startswith(NOT_RUN)]


def test_the_readme_and_the_walk_through(space, monkeypatch):
    monkeypatch.chdir(ROOT)
    for rack in ("a", "b"):
        space.add_rack(rack, 4)
    plane = space.sandbox.control_plane
    controller = space.start_controller("-A", "--leader-elect", kubeconfig=plane.kubeconfig)
    eventually(lambda: controller.logged("leading") or space.kubectl("get", "lease", "-n", "default", "-o", "name"))
    for line in (*commands_in("README.md"), *commands_in("docs/walk-through.md")):
        program, *arguments = shlex.split(line, comments=True)
        if program == "kubectl":
            space.kubectl(*arguments)
        else:
            assert program == "lwsctl"
            space.lwsctl(*arguments, expect=3 if "exits with 3" in line else 0)
