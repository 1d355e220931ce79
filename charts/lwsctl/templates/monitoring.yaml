{{- if .Values.monitoring.enabled }}
{{- range .Files.Get "files/monitoring.yaml" | splitList "\n---\n" }}
{{- $object := fromYaml . }}
{{- $_ := set $object.metadata "namespace" $.Release.Namespace }}
{{- $_ := merge $object.metadata.labels $.Values.monitoring.labels }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: lwsctl-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {app.kubernetes.io/name: lwsctl, grafana_dashboard: "1"}
data:
  lwsctl.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
