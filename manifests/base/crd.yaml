apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: rollingservices.lwsctl.io
  labels:
    app.kubernetes.io/name: lwsctl
spec:
  group: lwsctl.io
  scope: Namespaced
  names:
    kind: RollingService
    plural: rollingservices
    singular: rollingservice
    shortNames: [rsvc]
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
      scale:
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
        labelSelectorPath: .status.selector
    additionalPrinterColumns:
    - {name: Phase, type: string, jsonPath: .status.phase}
    - {name: Desired, type: integer, jsonPath: .spec.replicas}
    - {name: Updated, type: integer, jsonPath: .status.updatedReplicas}
    - {name: Available, type: integer, jsonPath: .status.availableReplicas}
    - {name: Cause, type: string, jsonPath: .status.failure.cause}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    - {name: Message, type: string, jsonPath: .status.message, priority: 1}
    schema:
      openAPIV3Schema:
        description: Rolls pods to a new template step by step, and back by itself when that template is bad.
        type: object
        required: [spec]
        x-kubernetes-validations:
        - rule: size(self.metadata.name) <= 63
          message: the name is used as a label value, so it may have at most 63 characters
        properties:
          apiVersion: {type: string}
          kind: {type: string}
          metadata: {type: object}
          spec:
            description: What should run, and how to get there.
            type: object
            required: [template]
            x-kubernetes-validations:
            - rule: "!has(self.progressDeadlineSeconds) || self.progressDeadlineSeconds > 0"
              message: progressDeadlineSeconds must be above 0; leave it out for the default
            properties:
              replicas:
                description: The number of pods. Leave it out of a manifest when an autoscaler sets it.
                type: integer
                format: int32
                minimum: 0
                default: 1
              template:
                description: A pod template. Any change to it starts a rollout.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              strategy:
                description: The bounds and the pace of a rollout.
                type: object
                default: {maxSurge: 1, maxUnavailable: 0, stepIntervalSeconds: 0, whenFull: Wait}
                x-kubernetes-validations:
                - rule: >-
                    !((type(self.maxSurge) == int ? self.maxSurge == 0 : self.maxSurge == '0%') &&
                    (type(self.maxUnavailable) == int ? self.maxUnavailable == 0 : self.maxUnavailable == '0%'))
                  message: maxSurge and maxUnavailable cannot both be 0
                properties:
                  maxSurge:
                    description: Pods allowed above replicas, terminating ones included. A percentage rounds up.
                    x-kubernetes-int-or-string: true
                    maxLength: 5
                    default: 1
                    x-kubernetes-validations:
                    - rule: "type(self) == int ? self >= 0 : self.matches('^[0-9]{1,4}%$')"
                      message: must be a number of at least 0, or a percentage such as 25%
                  maxUnavailable:
                    description: How far available pods may fall below replicas. A percentage rounds down.
                    x-kubernetes-int-or-string: true
                    maxLength: 4
                    default: 0
                    x-kubernetes-validations:
                    - rule: "type(self) == int ? self >= 0 : self.matches('^(100|[0-9]{1,2})%$')"
                      message: must be a number of at least 0, or a percentage of at most 100%
                  stepIntervalSeconds:
                    description: The pause after old pods are taken down, before the next step.
                    type: integer
                    format: int32
                    minimum: 0
                    default: 0
                  whenFull:
                    description: >-
                      What to do when a new pod finds no node with room. Replace gives up one more old pod than
                      maxUnavailable allows.
                    type: string
                    enum: [Wait, Replace]
                    default: Wait
              onFailure:
                description: Whether a failed rollout returns to the stable revision, or stays as it is to be looked at.
                type: string
                enum: [Rollback, Pause]
                default: Rollback
              minReadySeconds:
                description: How long a pod must have been ready to count as available.
                type: integer
                format: int32
                minimum: 0
                default: 0
              progressDeadlineSeconds:
                description: >-
                  How long a rollout may go without more new pods being available than before. By default 600 plus the
                  slowest container's startup and readiness probe budget.
                type: integer
                format: int32
              revisionHistoryLimit:
                description: How many revisions to keep besides the stable and the current one.
                type: integer
                format: int32
                minimum: 0
                default: 10
              paused:
                description: Holds a rollout where it is. Scaling still works.
                type: boolean
                default: false
              stopped:
                description: Removes every pod, and keeps the history.
                type: boolean
                default: false
              abortedRevision:
                description: A revision to give up on, as status.updateRevision names it.
                type: string
                maxLength: 63
              retryToken:
                description: Any new value tries a failed revision again.
                type: string
                maxLength: 253
          status:
            description: What the controller last saw and did.
            type: object
            default: {observedGeneration: -1}
            properties:
              observedGeneration: {description: The generation that this describes., type: integer, format: int64}
              phase:
                description: The state in one word.
                type: string
                enum: [Healthy, Progressing, Paused, Degraded, Stopped]
              message: {description: The state in one line., type: string}
              replicas: {description: Pods of all revisions that are not terminating or finished., type: integer}
              updatedReplicas: {description: Those that have the template in the spec., type: integer}
              readyReplicas: {description: Those that are ready., type: integer}
              availableReplicas: {description: Those that have been ready for minReadySeconds., type: integer}
              selector: {description: The label selector of all the pods., type: string}
              stableRevision: {description: The revision that last rolled out in full., type: string}
              updateRevision: {description: The revision of the template in the spec., type: string}
              observedRetryToken: {description: The retryToken that was last acted on., type: string}
              failure:
                description: Why the template in the spec was given up or refused.
                type: object
                properties:
                  cause: {description: A cause as lwsctl diagnose names it., type: string}
                  message: {description: What was seen., type: string}
                  pod: {description: The pod that showed it., type: string}
                  revision: {description: The revision that failed., type: string}
              progress:
                description: The clocks of the rollout under way, kept here so that they outlive the controller.
                type: object
                properties:
                  revision: {description: The revision that they are for., type: string}
                  highWaterMark: {description: The most pods of it that were available at once., type: integer}
                  lastProgressTime: {description: Where the deadline counts from., type: string, format: date-time}
                  heldSince: {description: When the deadline's clock was stopped., type: string, format: date-time}
                  lastStepTime: {description: When old pods were last taken down., type: string, format: date-time}
                  replicasAtStart: {description: What replicas was when it began., type: integer}
                  placedAtStart: {description: How many pods had a node when it began., type: integer}
                  crowdedAtStart: {description: Whether pods were already waiting for room then., type: boolean}
                  disrupted: {description: Whether the cluster is taking one of its pods away., type: boolean}
                  disruptions: {description: How often it has since the last progress., type: integer}
                  suspectPod: {description: A pod with an error that may yet pass., type: string}
                  suspectSince: {description: When that error was first seen., type: string, format: date-time}
              conditions:
                description: Ready, Reconciling and Stalled, as kstatus reads them.
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [type]
                items:
                  type: object
                  required: [type, status]
                  properties:
                    type: {type: string}
                    status: {type: string}
                    reason: {type: string}
                    message: {type: string}
                    observedGeneration: {type: integer, format: int64}
                    lastTransitionTime: {type: string, format: date-time}
