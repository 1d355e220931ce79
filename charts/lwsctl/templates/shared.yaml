{{- if .Values.sharedResources }}
{{- /* As templates they are upgraded, which a crds folder is not. They are kept at an uninstall, since
       deleting the RollingService CRD would delete those services' pods. */}}
{{- range list "crd" "incident-crd" }}
{{- $crd := $.Files.Get (printf "files/%s.yaml" .) | fromYaml }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
---
{{ toYaml $crd }}
{{- end }}
---
{{ .Files.Get "files/user-roles.yaml" }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: lwsctl
  labels: {{ include "lwsctl.labels" . }}
value: 1000000000
description: Gated groups wait for the lwsctl controller, so it must not wait for them.
{{- end }}
