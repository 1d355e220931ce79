# A GPU service that upgrades on a full cluster: lwsctl rollout start -f examples/rolling-service.yaml
apiVersion: lwsctl.io/v1alpha1
kind: RollingService
metadata:
  name: embedder
spec:
  replicas: 4
  minReadySeconds: 10
  strategy:
    whenFull: Replace
  template:
    metadata:
      labels: {app: embedder}
    spec:
      containers:
      - name: server
        image: registry.example.com/ml/embedder:1
        resources:
          limits: {nvidia.com/gpu: 1, memory: 16Gi}
        startupProbe:
          httpGet: {path: /health, port: 8000}
          failureThreshold: 60
        readinessProbe:
          httpGet: {path: /health, port: 8000}
