"""A client whose cluster is a dict, for unit tests of code that reads back what it wrote. No controller acts on it."""

import json

import msgspec

from lwsctl.inputs.selectors import parse_selector
from lwsctl.inputs.times import parse_time
from lwsctl.kube.client import EVERYTHING, Scope, named
from lwsctl.kube.decoding import Page
from lwsctl.kube.errors import AlreadyExists, Conflict, Forbidden
from lwsctl.kube.resources import PODS
from lwsctl.kube.types.meta import meta_of
from lwsctl.runtime.fakes import FakeClock, FakeLister, RecordingClient
from lwsctl.workloads.objects import Objects
from tests.support import DATA


def _field(obj, path):
    for name in path.split("."):
        obj = (obj or {}).get(name)
    return obj or ""


def _has_fields(obj, selector):
    for term in filter(None, selector.split(",")):
        path, _, value = term.partition("=")
        if (_field(obj, path.removesuffix("!")) == value) == path.endswith("!"):
            return False
    return True


def is_in(scope, obj):
    meta = obj["metadata"]
    has_labels = not scope.labels or parse_selector(scope.labels)(meta.get("labels", {}))
    return scope.namespace in (None, meta.get("namespace")) and has_labels and _has_fields(obj, scope.fields or "")


class MemoryCluster(RecordingClient):
    """`objects` are by kind and name. `refused` holds the error for a verb and a kind. `on_evict` takes each pod."""

    def __init__(self, objects, namespace="default"):
        super().__init__()
        self.objects, self.namespace, self.refused = objects, namespace, {}
        self.on_evict, self.evicted = lambda _: None, []
        self._listers = {}

    @classmethod
    def recorded(cls):
        """With a clock that shows the moment of the recording."""
        items = json.loads((DATA / "recorded" / "sandbox-cluster.json").read_text())["items"]
        cluster = cls({(item["kind"], item["metadata"]["name"]): item for item in items}, "team")
        cluster.clock = FakeClock(parse_time(max(item["metadata"]["creationTimestamp"] for item in items)))
        return cluster

    def caches(self, *resources):
        """They are as the cluster was at the last `catch_up`."""
        self._listers |= {resource: FakeLister(resource) for resource in resources if resource not in self._listers}
        self.catch_up()
        return Objects({resource.kind: lister for resource, lister in self._listers.items()})

    def catch_up(self):
        newest = max(int(obj["metadata"].get("resourceVersion", 0)) for obj in self.objects.values())
        for resource, lister in self._listers.items():
            lister.replace(self._all(resource, Scope()), str(newest))

    def _all(self, resource, scope):
        found = (obj for (kind, _), obj in self.objects.items() if kind == resource.kind and is_in(scope, obj))
        return [msgspec.json.decode(json.dumps(obj), type=resource.view) for obj in found]

    def _allow(self, verb, resource):
        if error := self.refused.get((verb, resource.kind)):
            raise error

    def serves(self, resource):
        return any(kind == resource.kind for kind, _ in self.objects)

    def list_all(self, resource, scope=EVERYTHING):
        self._allow("list", resource)
        self.reply("list", resource, self._all(resource, scope))
        return super().list_all(resource, scope)

    def snapshot(self, resource, scope=EVERYTHING, **_options):
        return Page(self.list_all(resource, scope), "1", ""), False

    def get(self, resource, namespace, name):
        self._allow("get", resource)
        self.reply("get", resource, next(iter(self._all(resource, named(namespace, name))), None))
        return super().get(resource, namespace, name)

    def create(self, resource, body, **_options):
        self._allow("create", resource)
        if "name" not in body.get("metadata", {}):
            raise Forbidden("nobody may ask who they are")
        if (resource.kind, body["metadata"]["name"]) in self.objects:
            raise AlreadyExists("it exists")
        return self._keep(resource, super().create(resource.decoded_as(dict), body))

    def patch(self, resource, obj, changes, **options):
        self._allow("patch", resource)
        meta = meta_of(obj)
        stored = self.objects[resource.kind, meta.name]
        if options.get("if_unchanged") and meta.resource_version != stored["metadata"].get("resourceVersion", ""):
            raise Conflict("it has changed")
        patched = super().patch(resource.decoded_as(dict), stored, changes, **options)
        if "spec" in changes:
            patched["metadata"]["generation"] = meta.generation + 1
        return self._keep(resource, patched)

    def _keep(self, resource, obj):
        self.objects[resource.kind, obj["metadata"]["name"]] = obj | {"kind": resource.kind}
        return msgspec.json.decode(json.dumps(obj), type=resource.view)

    def delete(self, resource, obj, **options):
        super().delete(resource, obj, **options)
        del self.objects[resource.kind, obj.metadata.name]

    def evict(self, pod, **_options):
        self._allow("evict", PODS)
        self.evicted.append(pod.metadata.name)
        self.on_evict(pod)

    def written(self, verb, resource):
        return [
            write.key.rpartition("/")[2]
            for write in self.writes
            if (write.verb, write.resource) == (verb, resource.plural)
        ]
