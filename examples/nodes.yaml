# lwsctl node apply -f examples/nodes.yaml
nodes:
- name: gpu-0
  labels: {rack: 010, pool: train, ib: yes}
  unschedulable: false
- name: gpu-1
  labels: {rack: 011, pool: serve}
  taints: [dedicated=serve:NoSchedule]
  unschedulable: false
- name: gpu-2
  labels: {rack: 011, pool: train}
  taints:
  - {key: repair, value: xid79, effect: NoSchedule}
  unschedulable: true
  reason: Xid 79, ticket 4411
