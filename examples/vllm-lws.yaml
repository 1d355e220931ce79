# A plain LeaderWorkerSet, which docs/walk-through.md opts in.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: vllm
spec:
  replicas: 2
  leaderWorkerTemplate:
    size: 2
    workerTemplate:
      spec:
        containers:
        - name: vllm
          image: registry.example.com/ml/vllm:1
          resources:
            limits: {nvidia.com/gpu: 8}
