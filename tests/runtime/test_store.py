from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from lwsctl.kube import Object, ObjectMeta
from lwsctl.runtime import MutationCache
from lwsctl.runtime.fakes import FakeClock
from lwsctl.runtime.store import Store

TAGS = ("x", "y", "z")
NAMES = st.sampled_from("abcd")


def make(name, tags=(), version=1, uid="u"):
    return Object(ObjectMeta(name, "ns", uid, str(version), finalizers=tuple(tags)))


def by_tag(obj):
    return obj.metadata.finalizers


OBJECTS = st.builds(make, NAMES, st.lists(st.sampled_from(TAGS), max_size=3), st.integers(1, 99))


class StoreMatchesADict(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.store, self.model, self.version, self.indexed = Store(), {}, "", False

    @rule(obj=OBJECTS)
    def put(self, obj):
        assert self.store.put(obj) == self.model.get(obj.metadata.key)
        self.model[obj.metadata.key], self.version = obj, obj.metadata.resource_version

    @rule(name=NAMES)
    def delete(self, name):
        assert self.store.delete(f"ns/{name}", "100") == self.model.pop(f"ns/{name}", None)
        self.version = "100"

    @rule(objects=st.lists(OBJECTS, max_size=4))
    def replace(self, objects):
        assert self.store.replace(objects, "200") == self.model
        self.model, self.version = {obj.metadata.key: obj for obj in objects}, "200"

    @rule()
    def start_indexing(self):
        self.indexed = True

    @invariant()
    def agrees(self):
        assert {obj.metadata.key: obj for obj in self.store.list()} == self.model
        assert all(self.store.get("ns", name) == self.model.get(f"ns/{name}") for name in "abcd")
        assert self.store.resource_version == self.version
        for tag in TAGS if self.indexed else ():
            found = sorted(self.store.by_index(by_tag, tag), key=repr)
            assert found == sorted((obj for obj in self.model.values() if tag in by_tag(obj)), key=repr)


TestStoreMatchesADict = StoreMatchesADict.TestCase


def test_churn_leaves_no_bucket_behind():
    store = Store()
    store.by_index(by_tag, "x")
    for number in range(10_000):
        store.put(make(f"p{number}", [f"own{number}", "shared"]))
    for number in range(10_000):
        store.delete(f"ns/p{number}", "2")
    assert (len(store), store._indexes) == (0, {by_tag: {}})


def test_a_write_is_seen_until_the_cache_catches_up():
    store = Store()
    cache = MutationCache(store)
    store.put(make("a", "x", 5))
    written = cache.wrote(make("a", "y", 9))
    assert (cache.get("ns", "a"), cache.list()) == (written, (written,))
    assert (cache.by_index(by_tag, "x"), cache.by_index(by_tag, "y")) == ((), (written,))
    store.delete("ns/a", "10")
    assert cache.get("ns", "a") is None


def test_a_deleted_object_is_hidden_but_not_its_successor():
    store = Store()
    cache = MutationCache(store)
    cache.deleted(cache.wrote(make("a", version=5)))
    store.put(make("a", version=5))
    assert cache.get("ns", "a") is None
    store.put(successor := make("a", version=7, uid="another"))
    assert cache.get("ns", "a") == successor


def test_a_write_that_the_cache_never_reaches_expires():
    clock, store = FakeClock(), Store()
    store.replace([], "1")
    cache = MutationCache(store, clock)
    cache.wrote(make("a", version=9))
    clock.advance(301)
    assert cache.get("ns", "a") is None


def test_writes_that_were_answered_out_of_order_each_give_way_when_the_cache_reaches_them():
    store = Store()
    store.replace([], "1")
    cache = MutationCache(store)
    late = cache.wrote(make("a", "x", 9))
    cache.wrote(make("b", "x", 5))
    store.put(edited := make("b", "y", 6))
    assert (cache.by_index(by_tag, "x"), cache.by_index(by_tag, "y")) == ((late,), (edited,))
    assert (cache.get("ns", "b"), cache.list()) == (edited, (edited, late))


def test_a_read_does_not_look_at_the_writes_of_other_keys():
    store, looked_at = Store(), []
    store.replace([], "1")
    cache = MutationCache(store)

    def by_name(obj):
        looked_at.append(obj)
        return (obj.metadata.name,)

    cache.by_index(by_name, "0")
    written = [cache.wrote(make(str(number), version=2 + number)) for number in range(100)]
    assert [cache.by_index(by_name, str(number)) for number in range(100)] == [(each,) for each in written]
    assert len(looked_at) <= 2 * len(written)
