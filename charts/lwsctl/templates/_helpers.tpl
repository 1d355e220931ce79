{{- define "lwsctl.labels" -}}
{app.kubernetes.io/name: lwsctl}
{{- end }}

{{- define "lwsctl.metadata" -}}
namespace: {{ .Release.Namespace | quote }}
labels: {{ include "lwsctl.labels" . }}
{{- end }}

{{- define "lwsctl.subjects" -}}
subjects:
- {kind: ServiceAccount, name: lwsctl, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
