"""The labels, annotations and ConfigMap keys that gangs read and write."""

PLAN = "lwsctl.io/plan"  # on one member, while its gang is being placed

DELIVERED_PEERS = "lwsctl.io/peers"
DELIVERED_HOSTFILE = "lwsctl.io/hostfile"
NUDGED = "lwsctl.io/peers-revision"

# On a ConfigMap or PodGroup: `<gang>/<its own name>`. The name is there so that a user's copy is not taken for ours.
MADE_FOR = "lwsctl.io/made-for"

# On the Event that records a member's failure.
FAILED_POD = "lwsctl.io/failed-pod"
FAILED_NODE = "lwsctl.io/failed-node"

PEERS_JSON = "peers.json"
WORKER_INFO = "worker-info.yaml"
HOSTFILE = "hostfile"
