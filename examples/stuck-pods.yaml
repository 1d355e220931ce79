# Made-up pods in the shape of `kubectl get pods,events -o yaml`. Try:
#   lwsctl diagnose -f examples/stuck-pods.yaml --at 2026-06-15T12:00:00Z
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Pod
  metadata:
    name: serve-0
    namespace: ml
    uid: 6f5660f3-c488-4bd8-8d5a-c3f5e94d37b5
    creationTimestamp: '2026-06-15T11:15:00Z'
  spec:
    restartPolicy: Always
    containers:
    - name: a-proxy
      image: registry.example.com/ml/a-proxy:1.0
      readinessProbe:
        httpGet:
          path: /health
          port: 8000
        periodSeconds: 10
    - name: main
      image: registry.example.com/ml/main:1.0
      resources:
        limits:
          memory: 16Gi
        requests:
          memory: 16Gi
    nodeName: node-a.example.com
  status:
    phase: Running
    conditions:
    - type: PodReadyToStartContainers
      status: 'True'
      lastProbeTime: null
      lastTransitionTime: '2026-06-15T11:15:00Z'
    - type: Initialized
      status: 'True'
      lastProbeTime: null
      lastTransitionTime: '2026-06-15T11:15:00Z'
    - type: Ready
      status: 'False'
      lastProbeTime: null
      lastTransitionTime: '2026-06-15T11:15:00Z'
      reason: ContainersNotReady
      message: 'containers with unready status: [a-proxy main]'
    - type: ContainersReady
      status: 'False'
      lastProbeTime: null
      lastTransitionTime: '2026-06-15T11:15:00Z'
      reason: ContainersNotReady
      message: 'containers with unready status: [a-proxy main]'
    - type: PodScheduled
      status: 'True'
      lastProbeTime: null
      lastTransitionTime: '2026-06-15T11:15:00Z'
    hostIP: 192.0.2.11
    podIP: 192.0.2.21
    startTime: '2026-06-15T11:15:00Z'
    containerStatuses:
    - name: a-proxy
      image: registry.example.com/ml/a-proxy:1.0
      imageID: registry.example.com/ml/a-proxy@sha256:91e56e8974af1263ab25a8a05149e90a8809445579684bb5333376bd7330f7ba
      ready: false
      restartCount: 0
      state:
        running:
          startedAt: '2026-06-15T11:16:00Z'
      started: true
      lastState: {}
      containerID: containerd://81e7d1a2837ba6f6bcb28d4d0c9ec8a0ef0d02cd4bfa53320da30bd8314506a4
    - name: main
      image: registry.example.com/ml/main:1.0
      imageID: registry.example.com/ml/main@sha256:00bf7bb1af5afafbb422eb7e78f5e65e34aba1172cdc1425eadbecad5b20f6b0
      ready: false
      restartCount: 10
      state:
        waiting:
          reason: CrashLoopBackOff
          message: back-off 5m0s restarting failed container=main pod=serve-0_ml(6f5660f3-c488-4bd8-8d5a-c3f5e94d37b5)
      started: false
      lastState:
        terminated:
          exitCode: 137
          reason: OOMKilled
          startedAt: '2026-06-15T11:57:00Z'
          finishedAt: '2026-06-15T11:58:00Z'
      containerID: containerd://0d6e4079e36703ebd37c00722f5891d28b0e2811dc114b129215123adcce3605
- apiVersion: v1
  kind: Event
  metadata:
    name: serve-0.cea8af176e4b7d7b
    namespace: ml
  involvedObject:
    apiVersion: v1
    kind: Pod
    name: serve-0
    namespace: ml
    uid: 6f5660f3-c488-4bd8-8d5a-c3f5e94d37b5
    fieldPath: spec.containers{a-proxy}
  reason: Unhealthy
  message: 'Readiness probe failed: HTTP probe failed with statuscode: 503'
  type: Warning
  count: 250
  source:
    component: kubelet
  firstTimestamp: '2026-06-15T11:16:00Z'
  lastTimestamp: '2026-06-15T11:59:48Z'
- apiVersion: v1
  kind: Pod
  metadata:
    name: train-0-1
    namespace: ml
    uid: d95b2665-361f-48c8-9c2e-b32e812ac78f
    creationTimestamp: '2026-06-15T11:15:00Z'
    labels:
      scheduling.x-k8s.io/pod-group: group-0
  spec:
    restartPolicy: Always
    containers:
    - name: main
      image: registry.example.com/ml/main:1.0
      resources:
        limits:
          nvidia.com/gpu: '8'
        requests:
          nvidia.com/gpu: '8'
    schedulerName: scheduler-plugins-scheduler
  status:
    phase: Pending
    conditions:
    - type: PodScheduled
      status: 'False'
      lastProbeTime: null
      lastTransitionTime: '2026-06-15T11:15:00Z'
      reason: Unschedulable
      message: '0/5 nodes are available: 1 node(s) had untolerated taint {node-role.kubernetes.io/control-plane:
        }, 4 Insufficient nvidia.com/gpu. preemption: 0/5 nodes are available: 1 Preemption
        is not helpful for scheduling, 4 No preemption victims found for incoming
        pod., PodGroup ml/group-0 gets rejected due to Pod train-0-1 is unschedulable
        even after PostFilter'
- apiVersion: v1
  kind: Pod
  metadata:
    name: train-0
    namespace: ml
    uid: 3eb483b4-ff2b-4da6-9bfa-df78d11617f7
    creationTimestamp: '2026-06-15T11:15:00Z'
    labels:
      scheduling.x-k8s.io/pod-group: group-0
  spec:
    restartPolicy: Always
    containers:
    - name: main
      image: registry.example.com/ml/main:1.0
      resources:
        limits:
          nvidia.com/gpu: '8'
        requests:
          nvidia.com/gpu: '8'
    schedulerName: scheduler-plugins-scheduler
  status:
    phase: Pending
    conditions:
    - type: PodScheduled
      status: 'False'
      lastProbeTime: null
      lastTransitionTime: '2026-06-15T11:15:00Z'
      reason: Unschedulable
      message: '0/1 nodes are available: 1 rejected due to timeout after waiting 10s
        at plugin Coscheduling.'
- apiVersion: v1
  kind: Pod
  metadata:
    name: train-0-2
    namespace: ml
    uid: 3eb483b4-ff2b-4da6-9bfa-df78d1160002
    creationTimestamp: '2026-06-15T11:15:00Z'
    labels:
      scheduling.x-k8s.io/pod-group: group-0
  spec:
    restartPolicy: Always
    containers:
    - name: main
      image: registry.example.com/ml/main:1.0
      resources:
        limits:
          nvidia.com/gpu: '8'
        requests:
          nvidia.com/gpu: '8'
    schedulerName: scheduler-plugins-scheduler
  status:
    phase: Pending
    conditions:
    - type: PodScheduled
      status: 'False'
      lastProbeTime: null
      lastTransitionTime: '2026-06-15T11:15:00Z'
      reason: Unschedulable
      message: '0/1 nodes are available: 1 rejected due to timeout after waiting 10s
        at plugin Coscheduling.'
- apiVersion: v1
  kind: Pod
  metadata:
    name: embed-0
    namespace: ml
    uid: 6aca0828-5df8-453c-aca4-ab80d456c97a
    creationTimestamp: '2026-06-15T11:15:00Z'
  spec:
    restartPolicy: Always
    containers:
    - name: main
      image: registry.example.com/ml/main:1.0
      env:
      - name: TOKEN
        valueFrom:
          secretKeyRef:
            name: hub-token
            key: token
    nodeName: node-a.example.com
  status:
    phase: Pending
    conditions:
    - type: PodReadyToStartContainers
      status: 'True'
      lastProbeTime: null
      lastTransitionTime: '2026-06-15T11:15:00Z'
    - type: Initialized
      status: 'True'
      lastProbeTime: null
      lastTransitionTime: '2026-06-15T11:15:00Z'
    - type: Ready
      status: 'False'
      lastProbeTime: null
      lastTransitionTime: '2026-06-15T11:15:00Z'
      reason: ContainersNotReady
      message: 'containers with unready status: [main]'
    - type: ContainersReady
      status: 'False'
      lastProbeTime: null
      lastTransitionTime: '2026-06-15T11:15:00Z'
      reason: ContainersNotReady
      message: 'containers with unready status: [main]'
    - type: PodScheduled
      status: 'True'
      lastProbeTime: null
      lastTransitionTime: '2026-06-15T11:15:00Z'
    hostIP: 192.0.2.11
    podIP: 192.0.2.21
    startTime: '2026-06-15T11:15:00Z'
    containerStatuses:
    - name: main
      image: registry.example.com/ml/main:1.0
      imageID: ''
      ready: false
      restartCount: 0
      state:
        waiting:
          reason: CreateContainerConfigError
          message: secret "hub-token" not found
      started: false
      lastState: {}
- apiVersion: v1
  kind: Pod
  metadata:
    name: embed-1
    namespace: ml
    uid: 0a36213d-069d-4b0a-9db4-258fe883e2ec
    creationTimestamp: '2026-06-15T11:15:00Z'
  spec:
    restartPolicy: Always
    initContainers:
    - name: setup
      image: registry.example.com/ml/setup:1.0
    - name: proxy
      image: registry.example.com/ml/proxy:1.0
      restartPolicy: Always
    containers:
    - name: main
      image: registry.example.com/ml/main:1.0
    nodeName: node-a.example.com
  status:
    phase: Running
    conditions:
    - type: PodReadyToStartContainers
      status: 'True'
      lastProbeTime: null
      lastTransitionTime: '2026-06-15T11:15:00Z'
    - type: Initialized
      status: 'True'
      lastProbeTime: null
      lastTransitionTime: '2026-06-15T11:15:00Z'
    - type: Ready
      status: 'True'
      lastProbeTime: null
      lastTransitionTime: '2026-06-15T11:18:00Z'
    - type: ContainersReady
      status: 'True'
      lastProbeTime: null
      lastTransitionTime: '2026-06-15T11:18:00Z'
    - type: PodScheduled
      status: 'True'
      lastProbeTime: null
      lastTransitionTime: '2026-06-15T11:15:00Z'
    hostIP: 192.0.2.11
    podIP: 192.0.2.21
    startTime: '2026-06-15T11:15:00Z'
    initContainerStatuses:
    - name: setup
      image: registry.example.com/ml/setup:1.0
      imageID: registry.example.com/ml/setup@sha256:92a50a8b5f96604cee6f7f7a360da07051ead18fbe646294828eb47b16b7ae64
      ready: true
      restartCount: 0
      state:
        terminated:
          exitCode: 0
          reason: Completed
          startedAt: '2026-06-15T11:16:00Z'
          finishedAt: '2026-06-15T11:17:00Z'
      started: false
      lastState: {}
      containerID: containerd://8fb6d5f37e8055ce720bd0b1d56587f88c0071f285966ba17e72b2b12672aa73
    - name: proxy
      image: registry.example.com/ml/proxy:1.0
      imageID: registry.example.com/ml/proxy@sha256:7ddd738ef3dbb92c96be847a7b77d2060c23f808f3763ca34114c1c3e28371a8
      ready: true
      restartCount: 0
      state:
        running:
          startedAt: '2026-06-15T11:17:00Z'
      started: true
      lastState: {}
      containerID: containerd://1241936d4dd3aad68fe7bfbdfe854b935926bc678fc72377e15166078916227a
    containerStatuses:
    - name: main
      image: registry.example.com/ml/main:1.0
      imageID: registry.example.com/ml/main@sha256:00bf7bb1af5afafbb422eb7e78f5e65e34aba1172cdc1425eadbecad5b20f6b0
      ready: true
      restartCount: 0
      state:
        running:
          startedAt: '2026-06-15T11:18:00Z'
      started: true
      lastState: {}
      containerID: containerd://0d6e4079e36703ebd37c00722f5891d28b0e2811dc114b129215123adcce3605
