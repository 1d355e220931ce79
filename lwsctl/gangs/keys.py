"""The labels, annotations and ConfigMap keys that gangs read and write."""

POD_GROUP = "scheduling.x-k8s.io/pod-group"

ADDRESS = "lwsctl.io/address"
SLOTS = "lwsctl.io/slots"
WAIT_FOR = "lwsctl.io/wait-for"
CONFIG_MAP = "lwsctl.io/config-map"

# On a ConfigMap: `<gang>/<ConfigMap name>`. Its own name is included so that a user's copy is not taken for ours.
PUBLISHED_AS = "lwsctl.io/published-as"

PEERS_JSON = "peers.json"
WORKER_INFO = "worker-info.yaml"
HOSTFILE = "hostfile"
