# torchrun on a plain StatefulSet, which can mount its own ConfigMap.
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: train}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: train
spec:
  replicas: 2
  serviceName: train
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: train}
  template:
    metadata:
      labels: {app: train, lwsctl.io/gang: "true"}
    spec:
      schedulerName: default-scheduler
      containers:
      - name: trainer
        image: registry.example.com/ml/train:1
        env:
        - name: POD_UID
          valueFrom: {fieldRef: {fieldPath: metadata.uid}}
        command: [sh, -c]
        args:
        - |
          # The hostfile exists only while the list is complete, and the UID shows that it is not a predecessor's.
          until [ -s /etc/peers/hostfile ] && grep -q "$POD_UID" /etc/peers/peers.json; do sleep 1; done
          read -r master _ < /etc/peers/hostfile
          exec torchrun --nnodes "$(grep -c . /etc/peers/hostfile)" --node-rank "${HOSTNAME##*-}" \
            --master-addr "$master" --nproc-per-node gpu train.py
        resources:
          limits: {nvidia.com/gpu: 8}
        volumeMounts:
        - {name: peers, mountPath: /etc/peers}
      volumes:
      # Mount it whole: `items` would keep the pod from starting, and `subPath` never refreshes.
      - name: peers
        configMap: {name: train}
