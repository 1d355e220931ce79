"""What some messages of runtimes, device plugins and kubelets mean, where the cause's usual hint would mislead."""

import re

_MEANINGS = [
    (re.compile(pattern), hint)
    for pattern, hint in (
        (
            r"ResourceClaim.*(could not find the requested resource|no matches for kind)",
            "The kubelet on {node} asks for a resource.k8s.io API version that is not served. Compare its version "
            "with the API server's; the driver is not at fault.",
        ),
        (
            r'no runtime for "|unknown runtime|runtime handler .* not',
            "The container runtime on {node} lacks this RuntimeClass's handler: install or configure the GPU toolkit.",
        ),
        (
            r"driver/library version mismatch|driver not loaded",
            "The GPU driver on {node} is not loaded, or was upgraded while loaded: drain and reboot that node.",
        ),
        (
            r"unsatisfied condition: cuda",
            "The image needs a newer driver than {node} has: upgrade it, or use an older CUDA.",
        ),
        (
            r"no-gpu-has-|no binding pod found|device request not found|empty id from pod annotation",
            "The GPU-sharing scheduler never assigned it a card. Check its schedulerName, and that this scheduler "
            "and its webhook are running.",
        ),
        (
            r"unknown device|unresolvable CDI devices",
            "It was given a GPU that the runtime on {node} does not know: restart the device plugin there.",
        ),
        (
            r"unhealthy devices|no healthy devices|[Dd]evice is lost|GPU is lost",
            "A GPU on {node} is unhealthy, or its device plugin is down: see lwsctl node describe {node}.",
        ),
        (
            r"toomanyrequests|429 Too Many|pull rate limit",
            "The registry limits its pulls: sign in to it, or use a mirror.",
        ),
        (r"pull QPS exceeded", "The kubelet on {node} limits its own pulls, and will try again."),
        (r"x509: ", "Node {node} does not trust that server's certificate, or it has expired."),
        (
            r"Multi-Attach error",
            "The volume is still attached to another node: find the pod there, or use ReadWriteMany.",
        ),
        (r"hostPath type check failed", "That path is missing on node {node}, or is of another type."),
        (r"executable file not found", "The image has no such program: correct the container's command."),
        (
            r"inotify.*(too many open files|no space left)",
            "Node {node} has run out of inotify watches: raise fs.inotify.",
        ),
        (r"no space left on device", "A disk on {node} is full, or out of inodes."),
        (r"exec format error|no match for platform", "The image was built for another processor than {node} has."),
        (
            r"network-attachment-definition.* not found|cannot find a network-attachment-definition",
            "Create the NetworkAttachmentDefinition that it names, in the pod's namespace.",
        ),
        (r"pci addr is required", "Request the SR-IOV resource that the network's resourceName annotation names."),
        (
            r"failed to assign an IP|no IP addresses available|[Cc]ould not allocate IP",
            "The network has run out of addresses for {node}.",
        ),
    )
]
_MAX_MESSAGE = 4000


def meaning_of(message: str, node: str) -> str | None:
    """A hint, if the message is a known one."""
    return next((hint.format(node=node) for pattern, hint in _MEANINGS if pattern.search(message[:_MAX_MESSAGE])), None)
