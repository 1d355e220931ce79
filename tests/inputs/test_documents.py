import pytest

from lwsctl.inputs.documents import yaml_documents
from lwsctl.inputs.files import decode_text, read_file
from lwsctl.kube import InputError


def test_unquoted_scalars_stay_text_and_null_is_null():
    text = "a: 010\nb: yes\nc: 2026-01-01T00:00:00Z\nd: ~\ne: 'null'\n---\n---\n- 1.10"
    assert list(yaml_documents(text)) == [
        {"a": "010", "b": "yes", "c": "2026-01-01T00:00:00Z", "d": None, "e": "null"},
        ["1.10"],
    ]


def test_aliases_and_merge_keys_work():
    assert next(yaml_documents("a: &x {k: v, j: w}\nb: {<<: *x, k: own}"))["b"] == {"k": "own", "j": "w"}


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12))
LADDER = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 200))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (BOMB, "aliases expand"),
        (LADDER, "nested deeper"),
        ("[" * 100_000, "nest"),
        ("- " * 200, "nested deeper"),
        ("&a [*a]", "no finished anchor"),
        ("a: 1\na: 2", "line 2 is repeated"),
        ("? [a]\n: b", "not text"),
        ("a: \x01", "control characters"),
    ],
    ids=lambda value: value[:16],
)
def test_what_cannot_be_read_safely_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        list(yaml_documents(text))


def test_a_file_past_the_limit_is_refused(tmp_path):
    (tmp_path / "big").write_bytes(b"x" * (2**20 + 1))
    with pytest.raises(InputError, match="limit of 1 MiB"):
        read_file(tmp_path / "big", 2**20)


def test_windows_1252_is_read_and_binary_is_refused():
    assert decode_text("café".encode("cp1252")) == "café"
    with pytest.raises(InputError, match="not a text file"):
        decode_text(b"PK\x03\x04\0\0x")
