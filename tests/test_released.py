"""What the manual of a release showed keeps working."""

import importlib
import re

from tests.support import ROOT
from tests.support.surface import command_facts, released

PUBLIC = ["kube", "runtime", "runtime.fakes", "pods", "nodes", "sandbox"]


def public_names():
    return {name for module in PUBLIC for name in importlib.import_module(f"lwsctl.{module}").__all__}


def test_every_python_name_that_the_manual_showed_is_still_public():
    assert released("python") - public_names() == set()


def test_every_public_name_that_the_manual_shows_is_pinned():
    pages = [*(ROOT / "docs").glob("*.md"), *(ROOT / "examples").glob("*.py")]
    code = re.findall(r"(?m)`[^`\n]+`|^from lwsctl.*", "\n".join(page.read_text() for page in pages))
    assert public_names() & set(re.findall(r"\w+", " ".join(code))) == released("python")


def test_every_released_command_and_flag_is_still_there():
    assert released("commands") - set(command_facts()) == set()
