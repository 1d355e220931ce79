apiVersion: v2
name: lwsctl
description: Peer lists, gang placement, failure history and guarded rollouts for multi-node GPU workloads
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.27.0-0"
