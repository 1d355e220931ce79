"""Watching many engines."""

import sys
import time

from benchmarks import fleet
from benchmarks.measure import Program, controller
from lwsctl.kube.resources import PODS, Resource
from lwsctl.owners.statefulsets import STATEFUL_SETS
from lwsctl.sandbox import Sandbox, shapes
from lwsctl.sandbox.processes import free_ports
from lwsctl.workloads.labels import GANG
from lwsctl.workloads.settings import ENGINE_PORT

GANGS = 1000
_ACCOUNTS = Resource("v1", "serviceaccounts", "ServiceAccount")
_SERVER = """
import http.server, sys, time
line = b'vllm:other_bucket{engine="0",le="%d",model_name="example/model-70b"} 1.0\\n'
filler = b"".join(line % at for at in range(1350))
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(filler + b"vllm:num_requests_running 2\\nvllm:generation_tokens_total %f\\n" % time.time())
    def log_message(self, *_): pass
http.server.HTTPServer.request_queue_size = 2048
http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""


def watching():
    """The same gangs, first with the feature off. One server answers for all, with 100 kB of metrics."""
    (port,) = free_ports(1)
    with Sandbox(nodes=0, workloads=False) as sandbox, Program(sys.executable, "-c", _SERVER, port):
        client = sandbox.client
        client.create(_ACCOUNTS, {"metadata": {"name": "default", "namespace": "default"}})
        template = shapes.pod_template(labels={GANG: "true"}, annotations={ENGINE_PORT.key: str(port)}, nodeName="node")

        def add_gang(serial):
            owner = client.create(
                STATEFUL_SETS.decoded_as(dict), shapes.statefulset("default", f"g{serial}", 1, template)
            )
            made = owner["spec"]["template"]
            made["metadata"] |= {"name": f"g{serial}-0", "namespace": "default"}
            made["metadata"]["ownerReferences"] = [shapes.controller_reference(owner)]
            status = {"phase": "Running", "podIP": "127.0.0.1", "conditions": [{"type": "Ready", "status": "True"}]}
            client.patch(PODS, client.create(PODS, made), {"status": status}, subresource="status")

        fleet.in_parallel(add_gang, range(GANGS))
        for flags in (("--disable=engines",), ()):
            with controller(sandbox.kubeconfig, *flags) as program:
                program.wait_for("caches synced")
                time.sleep(15)
                cpu = program.cpu_seconds()
                time.sleep(20)
                share = (program.cpu_seconds() - cpu) / 20
                print(
                    f"{GANGS} gangs {' '.join(flags) or 'watched'}: {share:.1%} of a core, {program.megabytes():.0f} MB"
                )
