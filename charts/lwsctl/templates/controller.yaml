{{- /* The objects that kustomize installs, with this release's values put in. */}}
{{- $values := .Values }}
{{- range .Files.Get "files/controller.yaml" | splitList "\n---\n" }}
{{- $object := fromYaml . }}
{{- if eq $object.kind "Deployment" }}
  {{- $pod := $object.spec.template.spec }}
  {{- $container := first $pod.containers }}
  {{- $args := $container.args }}
  {{- range $feature, $on := $values.features }}
    {{- if not $on }}{{ $args = append $args (printf "--disable=%s" (kebabcase $feature)) }}{{ end }}
  {{- end }}
  {{- with $values.watchNamespace }}
    {{- $args = concat $args (list (printf "--namespace=%s" .) (printf "--leader-elect-namespace=%s" $.Release.Namespace)) }}
  {{- end }}
  {{- $_ := set $object.spec "replicas" $values.replicas }}
  {{- $_ := set $container "args" (concat $args $values.extraArgs) }}
  {{- $_ := set $container "image" (printf "%s:%s" $values.image.repository (default $.Chart.AppVersion $values.image.tag)) }}
  {{- $_ := set $container "resources" $values.resources }}
  {{- with $values.image.pullPolicy }}{{ $_ := set $container "imagePullPolicy" . }}{{ end }}
  {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
    {{- $_ := unset $pod $field }}
    {{- with get $values $field }}{{ $_ := set $pod $field . }}{{ end }}
  {{- end }}
{{- end }}
{{- if ne $object.kind "PriorityClass" }}
{{- $_ := set $object.metadata "namespace" $.Release.Namespace }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
