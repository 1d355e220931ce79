# Needs the Prometheus operator's CRDs.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
- monitoring.yaml
configMapGenerator:
- name: lwsctl-dashboard
  namespace: lwsctl-system
  files: [lwsctl.json=dashboard.json]
  options:
    disableNameSuffixHash: true
    labels: {app.kubernetes.io/name: lwsctl, grafana_dashboard: "1"}
