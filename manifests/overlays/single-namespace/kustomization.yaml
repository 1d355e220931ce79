# Runs lwsctl in one namespace, which must exist, and lets it touch only that one. It still reads Nodes.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ml  # the only place to change it
resources:
- ../../base
- binding.yaml
patches:
# The namespace is yours: its Pod Security level is left alone, and uninstalling does not delete it.
- patch: |
    {$patch: delete, apiVersion: v1, kind: Namespace, metadata: {name: lwsctl-system}}
- patch: |
    {$patch: delete, apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: lwsctl}}
- target: {kind: Deployment, name: lwsctl}
  patch: |
    - op: add
      path: /spec/template/spec/containers/0/env
      value:
      - name: LWSCTL_NAMESPACE
        valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
replacements:
# Each install gets a binding of its own for Nodes, so that several can stand side by side.
- source: {kind: ServiceAccount, name: lwsctl, fieldPath: metadata.namespace}
  targets:
  - select: {kind: ClusterRoleBinding}
    fieldPaths: [metadata.name]
    options: {delimiter: ":", index: 1}
