# `lwsctl peers --wait` as an init container, for gangs too large for the downward API.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: pretrain
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: pretrain-peers
rules:
- apiGroups: [""]
  resources: [configmaps]
  # One name for each group, those that maxSurge adds included.
  resourceNames: [pretrain-0, pretrain-1]
  verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: pretrain-peers
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: pretrain-peers}
subjects:
- {kind: ServiceAccount, name: pretrain}
---
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: pretrain
spec:
  replicas: 2
  leaderWorkerTemplate:
    size: 2
    workerTemplate:
      metadata:
        labels: {lwsctl.io/gang: "true"}
      spec:
        schedulerName: default-scheduler
        serviceAccountName: pretrain
        initContainers:
        - name: peers
          image: registry.example.com/lwsctl:0.3.0
          command: [lwsctl, peers, --wait, -o, env, --output-file, /etc/peers/env]
          env:
          - name: POD_UID
            valueFrom: {fieldRef: {fieldPath: metadata.uid}}
          volumeMounts:
          - {name: peers, mountPath: /etc/peers}
        containers:
        - name: trainer
          image: registry.example.com/ml/train:1
          command: [sh, -c]
          args:
          - |
            . /etc/peers/env
            exec torchrun --nnodes "$NNODES" --node-rank "$NODE_RANK" --master-addr "$MASTER_ADDR" \
              --nproc-per-node gpu train.py
          resources:
            limits: {nvidia.com/gpu: 8}
          volumeMounts:
          - {name: peers, mountPath: /etc/peers}
        volumes:
        - {name: peers, emptyDir: {}}
