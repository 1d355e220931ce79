# docs/operations.md gives the reason for each verb.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: lwsctl
  namespace: lwsctl-system
  labels: {app.kubernetes.io/name: lwsctl}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lwsctl
  labels: {app.kubernetes.io/name: lwsctl}
rules:
- {apiGroups: [""], resources: [pods], verbs: [list, watch, patch, delete]}
- {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [replicationcontrollers], verbs: [list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [events], verbs: [list, create, patch]}
- {apiGroups: [apps], resources: [statefulsets, deployments], verbs: [list, watch]}
- {apiGroups: [batch], resources: [jobs], verbs: [list, watch, delete]}
- {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [list, watch]}
- {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [list, watch]}
- {apiGroups: [disaggregatedset.x-k8s.io], resources: [disaggregatedsets], verbs: [list, watch]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceclaimtemplates], verbs: [list, watch]}
- {apiGroups: [scheduling.x-k8s.io], resources: [podgroups], verbs: [list, watch, create, patch, delete]}
- {apiGroups: [lwsctl.io], resources: [rollingservices], verbs: [get, list, watch]}
- {apiGroups: [lwsctl.io], resources: [rollingservices/status], verbs: [patch]}
- {apiGroups: [lwsctl.io], resources: [incidents], verbs: [list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [pods/log], verbs: [get]}
- {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [get, patch]}
- {apiGroups: [disaggregatedset.x-k8s.io], resources: [disaggregatedsets], verbs: [get, patch]}
- {apiGroups: [apps], resources: [deployments], verbs: [patch]}
- {apiGroups: [apps], resources: [controllerrevisions], verbs: [list, create, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: lwsctl
  labels: {app.kubernetes.io/name: lwsctl}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lwsctl}
subjects:
- {kind: ServiceAccount, name: lwsctl, namespace: lwsctl-system}
---
# Apart from the rest, because an install for one namespace needs this one cluster-wide.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lwsctl-nodes
  labels: {app.kubernetes.io/name: lwsctl}
rules:
- {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
- {apiGroups: [resource.k8s.io], resources: [resourceslices, deviceclasses, devicetaintrules], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: lwsctl-nodes:all
  labels: {app.kubernetes.io/name: lwsctl}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lwsctl-nodes}
subjects:
- {kind: ServiceAccount, name: lwsctl, namespace: lwsctl-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: lwsctl-election
  namespace: lwsctl-system
  labels: {app.kubernetes.io/name: lwsctl}
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: lwsctl-election
  namespace: lwsctl-system
  labels: {app.kubernetes.io/name: lwsctl}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lwsctl-election}
subjects:
- {kind: ServiceAccount, name: lwsctl, namespace: lwsctl-system}
