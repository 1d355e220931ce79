"""A whole controller on lwsctl's runtime: it keeps a ConfigMap with each Deployment's replica count.

Run it as `python examples/replica_notes.py NAMESPACE`. Replicas elect a leader, and each logs the port of its /metrics.
"""

import sys

from lwsctl.kube import Resource, connect, split_key
from lwsctl.runtime import Election, Manager

DEPLOYMENTS = Resource("apps/v1", "deployments", "Deployment")
CONFIG_MAPS = Resource("v1", "configmaps", "ConfigMap")

manager = Manager(
    connect(), namespace=sys.argv[1], election=Election(None, "replica-notes"), http_address=("127.0.0.1", 0)
)
client, informers = manager.client, manager.informers
deployments = informers.informer(DEPLOYMENTS)
notes = informers.informer(CONFIG_MAPS, labels="example.com/replica-note")


def reconcile(key: str) -> None:
    namespace, name = split_key(key)
    deployment, note = deployments.lister.get(namespace, name), notes.lister.get(namespace, name)
    if deployment is None:
        return  # the garbage collector removes the note
    data = {"replicas": str(deployment["spec"]["replicas"])}
    if note is None:
        owner = {"apiVersion": "apps/v1", "kind": "Deployment", "name": name, "uid": deployment["metadata"]["uid"]}
        metadata = {"name": name, "namespace": namespace, "labels": {"example.com/replica-note": ""}}
        client.create(CONFIG_MAPS, {"metadata": metadata | {"ownerReferences": [owner]}, "data": data})
    elif note.get("data", {}).get("replicas") != data["replicas"]:
        client.patch(CONFIG_MAPS, note, {"data": data})


controller = manager.controller("replica-notes", reconcile, workers=2)
controller.watch(deployments)
controller.watch(notes)
manager.run()
