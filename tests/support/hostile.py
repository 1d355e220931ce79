"""Values that the API server accepts, and that nobody would write on purpose."""

import json
import re

from tests.support import ROOT

KEYS = sorted(set(re.findall(r"`(lwsctl\.io/[a-z-]+)`", (ROOT / "docs/labels.md").read_text())))
KEYS += [f"leaderworkerset.sigs.k8s.io/{name}" for name in ("size", "replicas", "exclusive-topology")]
KEYS += ["k8s.v1.cni.cncf.io/network-status", "kubectl.kubernetes.io/default-container"]
FAR = "9999-12-31T23:59:59Z"
TEXTS = [
    *("", " ", "true", "0", "-1", "1e999", "nan", "inf", "²", "٣", "9" * 9, "9" * 5000, "999999999%", "0%", "manual"),
    *(
        "9999999999h",
        "1e308s",
        "-5s",
        "0s",
        "\x1b[2J",
        "a,b,",
        "../x",
        "{}",
        "[]",
        "null",
        "[" * 3000,
        FAR,
        "0001-01-01T00:00:00Z",
    ),
    json.dumps({"version": 1, "nodes": {"-1": "", "999999999999": "x"}, "domain": {"": ""}, "pinned": True}),
    json.dumps({"version": 1, "uid": "", "observedGeneration": 2**62, "phase": "Progressing", "soakSince": FAR}),
    json.dumps({"g-0": {"nodes": ["\n"], "until": FAR}}),
    json.dumps([{"ips": [None], "interface": 3}]),
]
NUMBERS = [0, 1, 2, 2**31 - 1]


def annotations(rng, count=4):
    return {key: rng.choice(TEXTS) for key in rng.sample(KEYS, count)}
