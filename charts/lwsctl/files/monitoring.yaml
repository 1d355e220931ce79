apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: lwsctl
  namespace: lwsctl-system
  labels: {app.kubernetes.io/name: lwsctl}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: lwsctl}
  endpoints:
  # The metrics have a namespace label of their own, which is the workload's.
  - {port: http, honorLabels: true}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: lwsctl
  namespace: lwsctl-system
  labels: {app.kubernetes.io/name: lwsctl}
spec:
  groups:
  - name: lwsctl
    rules:
    - alert: LwsctlNoLeader
      expr: >-
        max by (namespace) (leader_election_master_status{job="lwsctl-metrics"}) == 0
        or absent(leader_election_master_status{job="lwsctl-metrics"})
      for: 2m
      labels: {severity: critical}
      annotations:
        summary: No lwsctl controller is acting, so peer lists go stale and gated pods wait.
    - alert: LwsctlPodGatedTooLong
      expr: lwsctl_oldest_gated_pod_age_seconds > 300
      for: 2m
      labels: {severity: warning}
      annotations:
        summary: A pod has been behind lwsctl's gate for over 5 minutes. See lwsctl gang list -A.
    - alert: LwsctlGangIncomplete
      expr: lwsctl_gangs{state="incomplete"} > 0
      for: 30m
      labels: {severity: warning}
      annotations:
        summary: "{{ $labels.namespace }}/{{ $labels.workload }} has an incomplete gang. See lwsctl diagnose."
    - alert: LwsctlRolloutDegraded
      expr: lwsctl_rollouts{phase="Degraded"} > 0
      for: 5m
      labels: {severity: warning}
      annotations:
        summary: "A RollingService in {{ $labels.namespace }} is degraded. See lwsctl rollout list."
    - alert: LwsctlGuardedRolloutDegraded
      expr: lwsctl_guarded_rollouts{phase="Degraded"} > 0
      for: 5m
      labels: {severity: warning}
      annotations:
        summary: "The guard stopped a version in {{ $labels.namespace }}. See lwsctl status."
    - alert: LwsctlGuardBlocked
      expr: lwsctl_guard_blocked > 0
      for: 5m
      labels: {severity: warning}
      annotations:
        summary: "The guard cannot act on {{ $labels.namespace }}/{{ $labels.workload }}. See lwsctl status."
    - alert: LwsctlRestartLoop
      expr: lwsctl_restart_loops > 0
      for: 2m
      labels: {severity: warning}
      annotations:
        summary: "A gang in {{ $labels.namespace }} keeps failing. See lwsctl status."
    - alert: LwsctlGangStalled
      expr: lwsctl_stalled_gangs > 0
      for: 1m
      labels: {severity: warning}
      annotations:
        summary: "A gang of {{ $labels.namespace }}/{{ $labels.workload }} is ready and stuck. See lwsctl status."
    - alert: LwsctlGangDown
      expr: lwsctl_down_gangs > 0
      for: 1m
      labels: {severity: warning}
      annotations:
        summary: "A gang of {{ $labels.namespace }}/{{ $labels.workload }} stays down. See lwsctl status."
    - alert: LwsctlSuspectNodes
      expr: lwsctl_suspect_nodes > 0
      for: 10m
      labels: {severity: warning}
      annotations:
        summary: The evidence points at a node. See lwsctl node suspects.
    - alert: LwsctlFeatureOff
      # Many clusters have no PodGroups or LeaderWorkerSets, and want none.
      expr: lwsctl_feature_enabled{feature!~"pod-groups|guard"} == 0
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: "{{ $labels.feature }} lacks a CRD or a permission. See lwsctl doctor."
    - alert: LwsctlReconcileErrors
      expr: rate(controller_runtime_reconcile_errors_total{job="lwsctl-metrics"}[5m]) > 0
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: "The {{ $labels.controller }} controller keeps failing. See its log."
