import msgspec
import pytest

from lwsctl.kube import TransportError
from lwsctl.kube.decoding import decode_items, split_page
from lwsctl.kube.resources import PODS
from tests.support.scripted import thing

PLAIN = PODS.decoded_as(dict)
LIST_META = {"resourceVersion": "9", "continue": "more"}
ITEMS = [thing(f"p{number}", number) for number in range(100)]
BODY = msgspec.json.encode({"metadata": LIST_META, "items": ITEMS})


@pytest.mark.parametrize(
    "body", [BODY, msgspec.json.encode({"items": ITEMS, "metadata": LIST_META})], ids=["core", "custom"]
)
def test_a_list_reads_the_same_in_either_order(body):
    split = split_page(body, PLAIN)
    page = decode_items([split], PLAIN)
    assert (page.items, page.resource_version, split.continue_token) == (ITEMS, "9", "more")


@pytest.mark.parametrize("end", [0, 1000, BODY.rindex(b',{"metadata"'), -1])
def test_a_list_that_is_cut_short_is_never_taken_for_the_whole(end):
    with pytest.raises(TransportError, match="not a list"):
        split_page(BODY[:end], PLAIN)
