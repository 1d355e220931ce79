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
# Incidents hold log text. The built-in role `view` may read pods/log, and this role grants the two together.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lwsctl-view-incidents
  labels:
    app.kubernetes.io/name: lwsctl
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
- {apiGroups: [lwsctl.io], resources: [incidents], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [pods/log], verbs: [get]}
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
