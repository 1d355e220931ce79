apiVersion: v1
kind: Namespace
metadata:
  name: lwsctl-system
  labels:
    app.kubernetes.io/name: lwsctl
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
