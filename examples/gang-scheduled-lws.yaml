# Each group is placed all or nothing. It needs the coscheduling plugin, whose Helm chart names its scheduler as below.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: vllm
spec:
  replicas: 2
  leaderWorkerTemplate:
    size: 3
    leaderTemplate:
      metadata:
        annotations: {lwsctl.io/schedule-timeout: 2m}
      spec:
        schedulerName: scheduler-plugins-scheduler
        schedulingGates:
        - name: lwsctl.io/gang
        containers:
        - name: leader
          image: registry.example.com/ml/vllm:1
          resources:
            limits: {nvidia.com/gpu: 8}
    workerTemplate:
      spec:
        schedulerName: scheduler-plugins-scheduler
        schedulingGates:
        - name: lwsctl.io/gang
        containers:
        - name: worker
          image: registry.example.com/ml/vllm:1
          resources:
            limits: {nvidia.com/gpu: 8}
