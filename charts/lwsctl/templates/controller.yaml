{{- /* The objects that kustomize installs, with this release's values put in. */}}
{{- $values := .Values }}
{{- /* After `helm upgrade --reuse-values`, what an earlier chart lacked is nil. */}}
{{- $notices := default dict $values.notices }}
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
  {{- $_ := set $container "image" (printf "%s:%s" $values.image.repository (default $.Chart.AppVersion $values.image.tag)) }}
  {{- if $values.collectStacks }}{{ $args = append $args (printf "--collector-image=%s" $container.image) }}{{ end }}
  {{- if ne (default "all" $values.record) "all" }}{{ $args = append $args (printf "--record=%s" $values.record) }}{{ end }}
  {{- if $notices.logLine }}{{ $args = append $args "--notice-log-line" }}{{ end }}
  {{- $_ := set $container "args" (concat $args $values.extraArgs) }}
  {{- /* As variables, so that `kubectl exec` can send a test notice with them. */}}
  {{- with $notices.alertmanagerUrl }}
    {{- $_ := set $container "env" (append (default list $container.env) (dict "name" "LWSCTL_ALERTMANAGER_URL" "value" .)) }}
  {{- end }}
  {{- with $notices.webhookSecret }}
    {{- $_ := set $container "env" (append (default list $container.env) (dict "name" "LWSCTL_NOTIFY_URL_FILE" "value" "/etc/lwsctl/webhook/url")) }}
    {{- $_ := set $container "volumeMounts" (append (default list $container.volumeMounts) (dict "name" "webhook" "mountPath" "/etc/lwsctl/webhook" "readOnly" true)) }}
    {{- $_ := set $pod "volumes" (append (default list $pod.volumes) (dict "name" "webhook" "secret" (dict "secretName" .))) }}
  {{- end }}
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
