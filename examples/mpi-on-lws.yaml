# mpirun on a LeaderWorkerSet. The hostfile reaches the leader through the downward API,
# so the pods need no RBAC and the image needs no lwsctl. The image must hold sshd, an SSH key and your program.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: mpi
spec:
  replicas: 2
  leaderWorkerTemplate:
    size: 2
    leaderTemplate:
      metadata:
        labels: {lwsctl.io/gang: "true"}
        annotations:
          lwsctl.io/deliver: "true"
          # The list is complete only once every sshd's container runs, so wait in the main container.
          lwsctl.io/wait-for: running
      spec:
        schedulerName: default-scheduler
        containers:
        - name: launcher
          image: registry.example.com/ml/mpi-job:1
          command: [sh, -c]
          args:
          - |
            /usr/sbin/sshd
            until [ -s /etc/peers/hostfile ]; do sleep 1; done
            exec mpirun --allow-run-as-root --hostfile /etc/peers/hostfile /opt/job/train
          resources:
            limits: {nvidia.com/gpu: 8}
          volumeMounts:
          - {name: peers, mountPath: /etc/peers}
        volumes:
        - name: peers
          downwardAPI:
            items:
            - path: hostfile
              fieldRef: {fieldPath: "metadata.annotations['lwsctl.io/hostfile']"}
            - path: peers.json
              fieldRef: {fieldPath: "metadata.annotations['lwsctl.io/peers']"}
    workerTemplate:
      spec:
        schedulerName: default-scheduler
        containers:
        - name: worker
          image: registry.example.com/ml/mpi-job:1
          command: [/usr/sbin/sshd, -D]
          resources:
            limits: {nvidia.com/gpu: 8}
