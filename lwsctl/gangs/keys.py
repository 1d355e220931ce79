"""The labels, annotations and ConfigMap keys that gangs read and write."""

ADDRESS = "lwsctl.io/address"
SLOTS = "lwsctl.io/slots"
WAIT_FOR = "lwsctl.io/wait-for"
CONFIG_MAP = "lwsctl.io/config-map"
DELIVER = "lwsctl.io/deliver"
SCHEDULE_TIMEOUT = "lwsctl.io/schedule-timeout"
PLACE = "lwsctl.io/place"
TOPOLOGY = "lwsctl.io/topology"
TOPOLOGY_MODE = "lwsctl.io/topology-mode"
RECOVER = "lwsctl.io/recover"

PLAN = "lwsctl.io/plan"  # on one member, while its gang is being placed
AVOID_NODES = "lwsctl.io/avoid-nodes"  # on a workload, from `lwsctl gang restart --avoid`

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
