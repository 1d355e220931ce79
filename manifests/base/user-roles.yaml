apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lwsctl-view
  labels:
    app.kubernetes.io/name: lwsctl
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
- apiGroups: [lwsctl.io]
  resources: [rollingservices, rollingservices/status, rollingservices/scale]
  verbs: [get, list, watch]
---
# Whoever may create a RollingService may create pods, as the built-in role `edit` already may.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lwsctl-edit
  labels:
    app.kubernetes.io/name: lwsctl
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
- apiGroups: [lwsctl.io]
  resources: [rollingservices, rollingservices/scale]
  verbs: [get, list, watch, create, update, patch, delete, deletecollection]
