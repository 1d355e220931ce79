from difflib import ndiff
from functools import partial

import pytest

from lwsctl.install.manifest_files import changed_manifest
from lwsctl.install.opt_in import enable
from lwsctl.workloads.settings import GUARD, PLACE

UNTIDY = """---
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name:   vllm   # ours
spec:
  leaderWorkerTemplate:
    workerTemplate:
      spec:
        containers:
          - name: main
            ports:
            - { containerPort: 8000 }
            image: vllm:1
        restartPolicy: Always
"""


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_enable_only_adds_lines(ending):
    text = UNTIDY.replace("\n", ending)
    changed, _ = changed_manifest(text, None, partial(enable, values={GUARD: "true", PLACE: "true"}))
    marks = [line[0] for line in ndiff(text.splitlines(True), changed.splitlines(True))]
    assert (marks.count("-"), marks.count("+")) == (0, 7)
