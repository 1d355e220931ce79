# No image is published. Build and push one, and name it here.
image:
  repository: lwsctl
  tag: ""  # by default the chart's appVersion
  pullPolicy: ""
imagePullSecrets: []

replicas: 2
resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 768Mi}

nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: lwsctl

# Watch this namespace alone, and get permissions only there. Nodes are still read.
watchNamespace: ""
# The CRDs, the PriorityClass and the roles for users. Of several installs, only one may have them.
sharedResources: true

# "all" records every workload that has an accelerator, and "opted-in" only those that opted in.
record: all

# A feature that is off does not run, and its permissions are not granted.
features:
  rollingServices: true
  guard: true
  incidents: true
  incidentLogs: true
  podGroups: true
  engines: true

# Before it restarts a stalled gang, collect its stacks. This lets the controller add a container to any pod.
collectStacks: false

notices:
  alertmanagerUrl: ""
  webhookSecret: ""  # the name of a Secret in this namespace, with the webhook's URL under the key "url"
  logLine: false  # put the culprit's log line into notices; it is masked, but may still hold a secret

monitoring:
  enabled: false  # a ServiceMonitor and alerts, for the Prometheus operator
  dashboard: false  # a ConfigMap, for Grafana's sidecar
  labels: {}

# More flags for `lwsctl run`, such as --no-log-text.
extraArgs: []
