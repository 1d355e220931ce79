apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- base
# No image is published. Build and push one, and name it here:
# images:
# - {name: lwsctl, newName: registry.example.com/lwsctl}
# With the Prometheus operator:
# components:
# - components/monitoring
