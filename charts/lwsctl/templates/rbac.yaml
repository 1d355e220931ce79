{{- $on := .Values.features }}
{{- $watched := .Values.watchNamespace }}
{{- $role := ternary "Role" "ClusterRole" (ne $watched "") }}
{{- $nodes := ternary (printf "lwsctl-nodes:%s" $watched) "lwsctl-nodes" (ne $watched "") }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: lwsctl
  {{- include "lwsctl.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}
metadata:
  name: lwsctl
  {{- with $watched }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{ include "lwsctl.labels" . }}
rules:
- {apiGroups: [""], resources: [pods], verbs: [list, watch, patch, delete]}
- {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [events], verbs: [list, create, patch]}
- {apiGroups: [apps], resources: [statefulsets, deployments], verbs: [list, watch]}
- {apiGroups: [batch], resources: [jobs], verbs: [list, watch, delete]}
- {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [list, watch]}
- {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [list, watch]}
- {apiGroups: [disaggregatedset.x-k8s.io], resources: [disaggregatedsets], verbs: [list, watch]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceclaimtemplates], verbs: [list, watch]}
{{- if $on.podGroups }}
- {apiGroups: [scheduling.x-k8s.io], resources: [podgroups], verbs: [list, watch, create, patch, delete]}
{{- end }}
{{- if $on.rollingServices }}
- {apiGroups: [""], resources: [replicationcontrollers], verbs: [list, watch, create, patch, delete]}
- {apiGroups: [lwsctl.io], resources: [rollingservices], verbs: [get, list, watch]}
- {apiGroups: [lwsctl.io], resources: [rollingservices/status], verbs: [patch]}
{{- end }}
{{- if $on.incidents }}
- {apiGroups: [lwsctl.io], resources: [incidents], verbs: [list, watch, create, patch, delete]}
{{- end }}
{{- if and $on.incidents $on.incidentLogs }}
- {apiGroups: [""], resources: [pods/log], verbs: [get]}
{{- end }}
{{- if .Values.collectStacks }}
- {apiGroups: [""], resources: [pods/ephemeralcontainers], verbs: [patch]}
{{- end }}
{{- if $on.guard }}
- {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [get, patch]}
- {apiGroups: [disaggregatedset.x-k8s.io], resources: [disaggregatedsets], verbs: [get, patch]}
- {apiGroups: [apps], resources: [deployments], verbs: [patch]}
- {apiGroups: [apps], resources: [controllerrevisions], verbs: [list, create, patch, delete]}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}Binding
metadata:
  name: lwsctl
  {{- with $watched }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{ include "lwsctl.labels" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $role }}, name: lwsctl}
{{ include "lwsctl.subjects" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $nodes }}
  labels: {{ include "lwsctl.labels" . }}
rules:
- {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
- {apiGroups: [resource.k8s.io], resources: [resourceslices, deviceclasses, devicetaintrules], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: lwsctl-nodes:{{ $watched | default "all" }}
  labels: {{ include "lwsctl.labels" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $nodes }}}
{{ include "lwsctl.subjects" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: lwsctl-election
  {{- include "lwsctl.metadata" . | nindent 2 }}
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: lwsctl-election
  {{- include "lwsctl.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lwsctl-election}
{{ include "lwsctl.subjects" . }}
