import itertools

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lwsctl.kube import TransportError
from lwsctl.kube.decoding import decode_page
from lwsctl.kube.resources import PODS
from tests.support.scripted import thing

PLAIN = PODS.decoded_as(dict)
LIST_META = {"resourceVersion": "9", "continue": "more"}
# Each looks somewhat like the place where an item begins.
DECOYS = [{}, {"items": [{"metadata": {}}, {"metadata": {}}]}, {"note": ']},{"metadata":{"name":"é"}}'}]


def in_pieces(body, size):
    return (body[start : start + size] for start in range(0, len(body), size))


@given(st.lists(st.sampled_from(DECOYS), max_size=12), st.integers(1, 400), st.booleans())
def test_a_list_reads_the_same_however_it_arrives(specs, size, metadata_last):
    items = [thing(f"p{number}", number, spec=spec) for number, spec in enumerate(specs)]
    fields = [("metadata", LIST_META), ("items", items)]
    body = msgspec.json.encode(dict(reversed(fields) if metadata_last else fields))
    page = decode_page(in_pieces(body, size), PLAIN)
    assert (page.items, page.resource_version, page.continue_token) == (items, "9", "more")


BODY = msgspec.json.encode({"metadata": LIST_META, "items": [thing(f"p{number}", 1) for number in range(100)]})


def test_items_are_decoded_before_the_rest_has_come():
    decoded, progress = [], []

    def pieces():
        for piece in in_pieces(BODY, 1000):
            progress.append(len(decoded))
            yield piece

    decode_page(pieces(), PLAIN, decoded.append)
    assert len(decoded) == 100
    assert max(after - before for before, after in itertools.pairwise([*progress, 100])) < 30


@pytest.mark.parametrize("end", [0, 1000, BODY.rindex(b',{"metadata"'), -1])
def test_a_list_that_is_cut_short_is_never_taken_for_the_whole(end):
    with pytest.raises(TransportError, match="not a list"):
        decode_page(in_pieces(BODY[:end], 500), PLAIN)
