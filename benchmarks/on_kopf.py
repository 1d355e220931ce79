"""The same job, written plainly on kopf: one ConfigMap for each gang, with its members' nodes, IPs and NICs."""

import json
import threading

import kopf
import kubernetes

GROUP, RANK = "leaderworkerset.sigs.k8s.io/group-index", "leaderworkerset.sigs.k8s.io/worker-index"

kubernetes.config.load_kube_config()
api = kubernetes.client.CoreV1Api()
published, locks = {}, {}


@kopf.on.startup()
def configure(settings, **_):
    settings.posting.enabled = False


@kopf.index("nodes")
def nics(name, labels, **_):
    return {name: {key: value for key, value in labels.items() if key.startswith("nic.lwsctl.io/")}}


@kopf.index("pods", labels={"lwsctl.io/gang": "true"})
def members(namespace, name, labels, spec, status, **_):
    member = {"rank": int(labels[RANK]), "name": name, "nodeName": spec.get("nodeName"), "podIP": status.get("podIP")}
    return {(namespace, labels[GROUP]): member}


@kopf.on.event("pods", labels={"lwsctl.io/gang": "true"})
def publish(namespace, labels, annotations, members, nics, **_):
    key = (namespace, labels[GROUP])
    with locks.setdefault(key, threading.Lock()):
        listed = sorted((each for each in list(members.get(key, ())) if each["podIP"]), key=lambda each: each["rank"])
        if len(listed) < int(annotations["leaderworkerset.sigs.k8s.io/size"]):
            return
        text = json.dumps([each | {"nics": next(iter(nics[each["nodeName"]]))} for each in listed])
        if published.get(key) == text:
            return
        body = {
            "metadata": {"name": f"vllm-{key[1]}", "labels": {"published-by": "kopf"}},
            "data": {"peers.json": text},
        }
        if key in published:
            api.patch_namespaced_config_map(body["metadata"]["name"], namespace, body)
        else:
            api.create_namespaced_config_map(namespace, body)
        published[key] = text
