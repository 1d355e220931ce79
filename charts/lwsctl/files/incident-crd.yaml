apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: incidents.lwsctl.io
  labels: {app.kubernetes.io/name: lwsctl}
spec:
  group: lwsctl.io
  scope: Namespaced
  names: {kind: Incident, plural: incidents, singular: incident}
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - {name: ID, type: string, jsonPath: .report.id}
    - {name: Gang, type: string, jsonPath: .report.gang}
    - {name: Count, type: integer, jsonPath: .report.count}
    - {name: Cause, type: string, jsonPath: .report.cause}
    - {name: Signature, type: string, jsonPath: .report.signature}
    - {name: Rank, type: integer, jsonPath: .report.culprit.rank}
    - {name: Last seen, type: date, jsonPath: .report.lastSeen}
    schema:
      openAPIV3Schema:
        description: One way in which a gang failed, with its repeats. The lwsctl controller writes it.
        type: object
        properties:
          report:
            type: object
            properties:
              workload: {type: string, description: "Such as lws/NAME."}
              lineage: {type: string, description: "Where a restarted gang has a new name, its workload and role."}
              born: {type: string, format: date-time, description: When such a gang was made.}
              workloadUid: {type: string, description: Tells it from a later workload of the same name.}
              id: {type: string, description: For lwsctl incident.}
              gang: {type: string}
              size: {type: integer, description: The gang's members.}
              noCrash: {type: boolean, description: "It was found down, and nothing in it had died."}
              unasked: {type: boolean, description: Its workload did not opt in.}
              accelerators: {type: integer, description: Those that the gang holds.}
              downSeconds: {type: integer, description: "From each failure until the gang served again, summed."}
              downSince: {type: string, format: date-time, description: Set while it is still down.}
              outages:
                type: array
                description: The latest 200 of those that downSeconds adds up.
                items:
                  type: object
                  properties:
                    start: {type: string, format: date-time}
                    seconds: {type: integer}
              restarts:
                type: array
                description: When lwsctl restarted the gang for a stall.
                items: {type: string, format: date-time}
              stacks:
                type: array
                description: The ranks grouped by stack, if they were collected.
                items: {type: string}
              exception: {type: string, description: "The type of the culprit's exception, such as KeyError."}
              awaitsService: {type: boolean, description: "lwsctl restarted the gang, which has not served since."}
              textDropped: {type: boolean, description: The log text has expired.}
              revision: {type: string, description: The hash of the template that failed.}
              count:
                type: integer
                description: Failures with this gang, revision, cause, signature, and culprit's rank and node.
              firstSeen: {type: string, format: date-time}
              lastSeen: {type: string, format: date-time}
              recent:
                type: array
                description: The times of the latest 200 of them.
                items: {type: string, format: date-time}
              cause: {type: string, description: A cause of lwsctl diagnose.}
              signature: {type: string, nullable: true, description: The known failure that the logs show.}
              hint: {type: string}
              culprit:
                type: object
                nullable: true
                description: The rank that started it. Absent when the evidence names nobody.
                properties:
                  rank: {type: integer}
                  pod: {type: string}
                  uid: {type: string}
                  node: {type: string}
                  container: {type: string}
                  exitCode: {type: integer}
                  line: {type: string}
                  signal: {type: string, description: "Such as SIGSEGV."}
              evidence:
                type: array
                description: The first fatal block of the culprit, and then of others. 30 lines in all.
                items:
                  type: object
                  properties:
                    rank: {type: integer}
                    lines: {type: array, items: {type: string}}
              members:
                type: array
                description: Of the latest failure, the culprit first.
                items:
                  type: object
                  properties:
                    rank: {type: integer}
                    pod: {type: string}
                    node: {type: string}
                    exitCode: {type: integer}
                    log: {type: string}
                    logMissing: {type: string, description: Why there is no log.}
              membersLeftOut: {type: integer, description: Members for which a very large gang had no room.}
              incarnation: {type: string, description: The UID of the leader or StatefulSet of the latest failure.}
              firstFailure: {type: string, description: "Its pod's UID, container and run, so that it counts once."}
              nodes:
                type: array
                description: The nodes of the members at the latest failure, up to 128.
                items: {type: string}
