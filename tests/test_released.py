"""Programs written against release 0.1.0 keep working. Add to the files in data/released; never take away."""

from tests.support.surface import command_facts, python_facts, released

MODULES = [
    "lwsctl",
    *(f"lwsctl.{name}" for name in ["kube", "runtime", "runtime.fakes", "pods", "nodes", "nodes.editor", "sandbox"]),
]


def test_every_released_name_and_parameter_is_still_there():
    assert released("python") - {fact for module in MODULES for fact in python_facts(module)} == set()


def test_every_released_command_and_flag_is_still_there():
    assert released("commands") - set(command_facts()) == set()
