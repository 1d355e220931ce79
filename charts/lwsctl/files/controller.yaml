apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: lwsctl
  labels: {app.kubernetes.io/name: lwsctl}
value: 1000000000
description: Gated groups wait for the lwsctl controller, so it must not wait for them.
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: lwsctl
  namespace: lwsctl-system
  labels: {app.kubernetes.io/name: lwsctl}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: lwsctl}
  template:
    metadata:
      labels: {app.kubernetes.io/name: lwsctl}
    spec:
      serviceAccountName: lwsctl
      priorityClassName: lwsctl
      terminationGracePeriodSeconds: 10
      # A Service named lwsctl would otherwise add variables that begin with LWSCTL_, as the settings do.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels: {app.kubernetes.io/name: lwsctl}
      containers:
      - name: lwsctl
        image: lwsctl:0.3.0
        args: [run, --leader-elect, "--http-address=:8080"]
        ports:
        - {name: http, containerPort: 8080}
        startupProbe:
          httpGet: {path: /healthz, port: http}
          periodSeconds: 2
          failureThreshold: 30
          timeoutSeconds: 5
        livenessProbe:
          httpGet: {path: /healthz, port: http}
          periodSeconds: 20
          timeoutSeconds: 5
        readinessProbe:
          httpGet: {path: /readyz, port: http}
          periodSeconds: 10
          timeoutSeconds: 5
        resources:
          requests: {cpu: 100m, memory: 256Mi}
          limits: {memory: 768Mi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: lwsctl
  namespace: lwsctl-system
  labels: {app.kubernetes.io/name: lwsctl}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: lwsctl}
---
apiVersion: v1
kind: Service
metadata:
  name: lwsctl-metrics
  namespace: lwsctl-system
  labels: {app.kubernetes.io/name: lwsctl}
spec:
  selector: {app.kubernetes.io/name: lwsctl}
  ports:
  - {name: http, port: 8080, targetPort: http}
