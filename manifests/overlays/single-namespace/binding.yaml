apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: lwsctl
  namespace: lwsctl-system
  labels: {app.kubernetes.io/name: lwsctl}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lwsctl}
subjects:
- {kind: ServiceAccount, name: lwsctl, namespace: lwsctl-system}
