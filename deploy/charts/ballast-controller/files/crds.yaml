apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: fleetworkloads.ballast.dev
spec:
  group: ballast.dev
  names:
    kind: FleetWorkload
    categories:
      - ballast
    plural: fleetworkloads
    shortNames:
      - fw
    singular: fleetworkload
  scope: Namespaced
  versions:
    - name: v1alpha1
      additionalPrinterColumns:
        - name: Revision
          jsonPath: ".status.revision"
          type: integer
        - name: Clusters
          jsonPath: ".status.clusters.selected"
          type: integer
        - name: Ready
          jsonPath: ".status.clusters.ready"
          type: integer
        - name: Failed
          jsonPath: ".status.clusters.failed"
          type: integer
        - name: Status
          jsonPath: ".status.conditions[?(@.type==\"Ready\")].reason"
          type: string
        - name: Age
          jsonPath: ".metadata.creationTimestamp"
          type: date
      schema:
        openAPIV3Schema:
          description: "What to run, in which clusters, and how to change it."
          properties:
            metadata:
              properties:
                name:
                  maxLength: 63
                  type: string
              type: object
            spec:
              description: "What to run, in which clusters, and how to change it."
              properties:
                adopt:
                  description: "Take over objects of the same names that Ballast did not make."
                  type: boolean
                clusters:
                  description: "The FleetClusters to run in. `{}` selects every cluster."
                  properties:
                    matchExpressions:
                      description: "Requirements that must all hold."
                      items:
                        properties:
                          key:
                            description: "The label's key."
                            pattern: "^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$"
                            type: string
                          operator:
                            description: "How a label is compared with `values`."
                            enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                            type: string
                          values:
                            description: "Needed for `In` and `NotIn`, and not allowed otherwise."
                            items:
                              pattern: "^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$"
                              type: string
                            type: array
                        required:
                          - key
                          - operator
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-validations:
                          - message: "has an unknown field, or one with no value; its fields are key, operator, values"
                            rule: "size(dyn(self)) <= (has(self.key) ? 1 : 0) + (has(self.operator) ? 1 : 0) + (has(self.values) ? 1 : 0)"
                          - message: "values are needed for In and NotIn, and not allowed otherwise"
                            rule: "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)"
                      maxItems: 32
                      nullable: true
                      type: array
                    matchLabels:
                      additionalProperties:
                        nullable: true
                        pattern: "^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$"
                        type: string
                      description: "Labels that must all have these values."
                      maxProperties: 32
                      nullable: true
                      type: object
                      x-kubernetes-validations:
                        - message: "a label has no value; write \"\" if it is to be empty"
                          rule: "self.all(key, type(self[key]) == string)"
                        - message: "each key must be a label's key, such as tier or example.com/tier"
                          rule: "self.all(key, key.matches('^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))"
                  type: object
                  x-kubernetes-map-type: atomic
                  x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-validations:
                    - message: "has an unknown field, or one with no value; its fields are matchExpressions, matchLabels"
                      rule: "size(dyn(self)) <= (has(self.matchExpressions) ? 1 : 0) + (has(self.matchLabels) ? 1 : 0)"
                deletionPolicy:
                  description: "`Orphan` leaves a deleted workload, or a dropped StatefulSet, running. `Delete` removes it."
                  enum:
                    - Orphan
                    - Delete
                  type: string
                drift:
                  description: "`Repair` undoes changes made in a member, under the usual limits. `Report` only names them."
                  enum:
                    - Repair
                    - Report
                  type: string
                hooks:
                  description: "Checks around the restart of each pod."
                  items:
                    properties:
                      afterStart:
                        description: "Checks that must pass after its replacement is Ready."
                        items:
                          description: "Is retried until it passes or times out."
                          properties:
                            exec:
                              description: "Passes when a command in the pod exits with 0."
                              properties:
                                command:
                                  description: "The program and its arguments. No shell reads them."
                                  items:
                                    type: string
                                  minItems: 1
                                  type: array
                                container:
                                  description: "Defaults to the first container of the pod's template."
                                  type: string
                              required:
                                - command
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-validations:
                                - message: "has an unknown field, or one with no value; its fields are command, container"
                                  rule: "size(dyn(self)) <= (has(self.command) ? 1 : 0) + (has(self.container) ? 1 : 0)"
                            httpGet:
                              description: "Passes when the pod answers with success."
                              properties:
                                path:
                                  description: "Defaults to `/`."
                                  pattern: "^/"
                                  type: string
                                port:
                                  description: "The pod's port."
                                  maximum: 65535.0
                                  minimum: 1.0
                                  type: integer
                              required:
                                - port
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-validations:
                                - message: "has an unknown field, or one with no value; its fields are path, port"
                                  rule: "size(dyn(self)) <= (has(self.path) ? 1 : 0) + (has(self.port) ? 1 : 0)"
                            timeout:
                              description: "How long to keep trying. Defaults to 5m."
                              maxLength: 32
                              type: string
                              x-kubernetes-validations:
                                - message: "must be a duration such as 30s, 10m or 1h30m"
                                  rule: "self != '' && self.matches('^([0-9]{1,5}h)?([0-9]{1,5}m)?([0-9]{1,5}s)?([0-9]{1,5}ms)?$')"
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          x-kubernetes-validations:
                            - message: "give exactly one of exec and httpGet"
                              rule: "has(self.exec) != has(self.httpGet)"
                            - message: "has an unknown field, or one with no value; its fields are exec, httpGet, timeout"
                              rule: "size(dyn(self)) <= (has(self.exec) ? 1 : 0) + (has(self.httpGet) ? 1 : 0) + (has(self.timeout) ? 1 : 0)"
                        maxItems: 16
                        type: array
                      beforeStop:
                        description: "Checks that must pass before a pod stops."
                        items:
                          description: "Is retried until it passes or times out."
                          properties:
                            exec:
                              description: "Passes when a command in the pod exits with 0."
                              properties:
                                command:
                                  description: "The program and its arguments. No shell reads them."
                                  items:
                                    type: string
                                  minItems: 1
                                  type: array
                                container:
                                  description: "Defaults to the first container of the pod's template."
                                  type: string
                              required:
                                - command
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-validations:
                                - message: "has an unknown field, or one with no value; its fields are command, container"
                                  rule: "size(dyn(self)) <= (has(self.command) ? 1 : 0) + (has(self.container) ? 1 : 0)"
                            httpGet:
                              description: "Passes when the pod answers with success."
                              properties:
                                path:
                                  description: "Defaults to `/`."
                                  pattern: "^/"
                                  type: string
                                port:
                                  description: "The pod's port."
                                  maximum: 65535.0
                                  minimum: 1.0
                                  type: integer
                              required:
                                - port
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-validations:
                                - message: "has an unknown field, or one with no value; its fields are path, port"
                                  rule: "size(dyn(self)) <= (has(self.path) ? 1 : 0) + (has(self.port) ? 1 : 0)"
                            timeout:
                              description: "How long to keep trying. Defaults to 5m."
                              maxLength: 32
                              type: string
                              x-kubernetes-validations:
                                - message: "must be a duration such as 30s, 10m or 1h30m"
                                  rule: "self != '' && self.matches('^([0-9]{1,5}h)?([0-9]{1,5}m)?([0-9]{1,5}s)?([0-9]{1,5}ms)?$')"
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          x-kubernetes-validations:
                            - message: "give exactly one of exec and httpGet"
                              rule: "has(self.exec) != has(self.httpGet)"
                            - message: "has an unknown field, or one with no value; its fields are exec, httpGet, timeout"
                              rule: "size(dyn(self)) <= (has(self.exec) ? 1 : 0) + (has(self.httpGet) ? 1 : 0) + (has(self.timeout) ? 1 : 0)"
                        maxItems: 16
                        type: array
                      last:
                        description: "Pods to restart after all others, such as a primary."
                        properties:
                          matchExpressions:
                            description: "Requirements that must all hold."
                            items:
                              properties:
                                key:
                                  description: "The label's key."
                                  pattern: "^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$"
                                  type: string
                                operator:
                                  description: "How a label is compared with `values`."
                                  enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                  type: string
                                values:
                                  description: "Needed for `In` and `NotIn`, and not allowed otherwise."
                                  items:
                                    pattern: "^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$"
                                    type: string
                                  type: array
                              required:
                                - key
                                - operator
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-validations:
                                - message: "has an unknown field, or one with no value; its fields are key, operator, values"
                                  rule: "size(dyn(self)) <= (has(self.key) ? 1 : 0) + (has(self.operator) ? 1 : 0) + (has(self.values) ? 1 : 0)"
                                - message: "values are needed for In and NotIn, and not allowed otherwise"
                                  rule: "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)"
                            maxItems: 32
                            nullable: true
                            type: array
                          matchLabels:
                            additionalProperties:
                              nullable: true
                              pattern: "^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$"
                              type: string
                            description: "Labels that must all have these values."
                            maxProperties: 32
                            nullable: true
                            type: object
                            x-kubernetes-validations:
                              - message: "a label has no value; write \"\" if it is to be empty"
                                rule: "self.all(key, type(self[key]) == string)"
                              - message: "each key must be a label's key, such as tier or example.com/tier"
                                rule: "self.all(key, key.matches('^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))"
                        type: object
                        x-kubernetes-map-type: atomic
                        x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-validations:
                          - message: "has an unknown field, or one with no value; its fields are matchExpressions, matchLabels"
                            rule: "size(dyn(self)) <= (has(self.matchExpressions) ? 1 : 0) + (has(self.matchLabels) ? 1 : 0)"
                      pods:
                        description: "The pods that the hook is for. All of the workload's, if left out."
                        properties:
                          matchExpressions:
                            description: "Requirements that must all hold."
                            items:
                              properties:
                                key:
                                  description: "The label's key."
                                  pattern: "^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$"
                                  type: string
                                operator:
                                  description: "How a label is compared with `values`."
                                  enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                  type: string
                                values:
                                  description: "Needed for `In` and `NotIn`, and not allowed otherwise."
                                  items:
                                    pattern: "^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$"
                                    type: string
                                  type: array
                              required:
                                - key
                                - operator
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-validations:
                                - message: "has an unknown field, or one with no value; its fields are key, operator, values"
                                  rule: "size(dyn(self)) <= (has(self.key) ? 1 : 0) + (has(self.operator) ? 1 : 0) + (has(self.values) ? 1 : 0)"
                                - message: "values are needed for In and NotIn, and not allowed otherwise"
                                  rule: "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)"
                            maxItems: 32
                            nullable: true
                            type: array
                          matchLabels:
                            additionalProperties:
                              nullable: true
                              pattern: "^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$"
                              type: string
                            description: "Labels that must all have these values."
                            maxProperties: 32
                            nullable: true
                            type: object
                            x-kubernetes-validations:
                              - message: "a label has no value; write \"\" if it is to be empty"
                                rule: "self.all(key, type(self[key]) == string)"
                              - message: "each key must be a label's key, such as tier or example.com/tier"
                                rule: "self.all(key, key.matches('^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))"
                        type: object
                        x-kubernetes-map-type: atomic
                        x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-validations:
                          - message: "has an unknown field, or one with no value; its fields are matchExpressions, matchLabels"
                            rule: "size(dyn(self)) <= (has(self.matchExpressions) ? 1 : 0) + (has(self.matchLabels) ? 1 : 0)"
                      trafficLabel:
                        description: "A label to take off a pod before `beforeStop`, so that it leaves its Services. A Service must select it."
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                      - message: "has an unknown field, or one with no value; its fields are afterStart, beforeStop, last, pods, trafficLabel"
                        rule: "size(dyn(self)) <= (has(self.afterStart) ? 1 : 0) + (has(self.beforeStop) ? 1 : 0) + (has(self.last) ? 1 : 0) + (has(self.pods) ? 1 : 0) + (has(self.trafficLabel) ? 1 : 0)"
                  maxItems: 32
                  type: array
                keepLive:
                  description: "Fields that are left as each member has them."
                  items:
                    description: "A field that is left as the member has it. Where the member lacks the object, the manifest's value is used, or none if the manifest has none."
                    properties:
                      kind:
                        description: "Only objects of this kind. Any kind if left out."
                        type: string
                      name:
                        description: "Only objects of this name. Any name if left out."
                        type: string
                      path:
                        description: "A JSON pointer, such as `/spec/template/metadata/annotations/checksum~1secret`."
                        type: string
                    required:
                      - path
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                      - message: "has an unknown field, or one with no value; its fields are kind, name, path"
                        rule: "size(dyn(self)) <= (has(self.kind) ? 1 : 0) + (has(self.name) ? 1 : 0) + (has(self.path) ? 1 : 0)"
                  maxItems: 4096
                  type: array
                manifests:
                  description: "StatefulSets and the objects that support them. Secrets go in `secrets`."
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  minItems: 1
                  type: array
                overrides:
                  description: "Changes for some clusters, applied in order."
                  items:
                    description: "Strings in an override may hold `<<cluster.name>>` and `<<cluster.labels.KEY>>`."
                    properties:
                      add:
                        description: "Further manifests."
                        items:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        type: array
                      clusters:
                        description: "The clusters that it applies to."
                        properties:
                          matchExpressions:
                            description: "Requirements that must all hold."
                            items:
                              properties:
                                key:
                                  description: "The label's key."
                                  pattern: "^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$"
                                  type: string
                                operator:
                                  description: "How a label is compared with `values`."
                                  enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                  type: string
                                values:
                                  description: "Needed for `In` and `NotIn`, and not allowed otherwise."
                                  items:
                                    pattern: "^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$"
                                    type: string
                                  type: array
                              required:
                                - key
                                - operator
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-validations:
                                - message: "has an unknown field, or one with no value; its fields are key, operator, values"
                                  rule: "size(dyn(self)) <= (has(self.key) ? 1 : 0) + (has(self.operator) ? 1 : 0) + (has(self.values) ? 1 : 0)"
                                - message: "values are needed for In and NotIn, and not allowed otherwise"
                                  rule: "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)"
                            maxItems: 32
                            nullable: true
                            type: array
                          matchLabels:
                            additionalProperties:
                              nullable: true
                              pattern: "^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$"
                              type: string
                            description: "Labels that must all have these values."
                            maxProperties: 32
                            nullable: true
                            type: object
                            x-kubernetes-validations:
                              - message: "a label has no value; write \"\" if it is to be empty"
                                rule: "self.all(key, type(self[key]) == string)"
                              - message: "each key must be a label's key, such as tier or example.com/tier"
                                rule: "self.all(key, key.matches('^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))"
                        type: object
                        x-kubernetes-map-type: atomic
                        x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-validations:
                          - message: "has an unknown field, or one with no value; its fields are matchExpressions, matchLabels"
                            rule: "size(dyn(self)) <= (has(self.matchExpressions) ? 1 : 0) + (has(self.matchLabels) ? 1 : 0)"
                      patches:
                        description: "Strategic merge patches, each with the `kind` and `metadata.name` of a manifest."
                        items:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        type: array
                      remove:
                        description: "Objects to leave out."
                        items:
                          properties:
                            kind:
                              description: "The object's kind."
                              type: string
                            name:
                              description: "The object's name."
                              type: string
                          required:
                            - kind
                            - name
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          x-kubernetes-validations:
                            - message: "has an unknown field, or one with no value; its fields are kind, name"
                              rule: "size(dyn(self)) <= (has(self.kind) ? 1 : 0) + (has(self.name) ? 1 : 0)"
                        maxItems: 256
                        type: array
                      secrets:
                        description: "Further Secrets. One with the name of an earlier entry replaces it."
                        items:
                          description: "A Secret in each member. Its source on the hub must be labelled `ballast.dev/distribute: \"true\"`."
                          properties:
                            name:
                              description: "Its name in the members."
                              type: string
                            from:
                              description: "Its name on the hub, if that differs. May hold `<<cluster.name>>` and `<<cluster.labels.KEY>>`."
                              type: string
                            overwrite:
                              description: "Replace live values, and roll out each edit as a revision. By default only missing keys are added."
                              type: boolean
                          required:
                            - name
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          x-kubernetes-validations:
                            - message: "has an unknown field, or one with no value; its fields are from, name, overwrite"
                              rule: "size(dyn(self)) <= (has(self.from) ? 1 : 0) + (has(self.name) ? 1 : 0) + (has(self.overwrite) ? 1 : 0)"
                        maxItems: 64
                        type: array
                    required:
                      - clusters
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                      - message: "has an unknown field, or one with no value; its fields are add, clusters, patches, remove, secrets"
                        rule: "size(dyn(self)) <= (has(self.add) ? 1 : 0) + (has(self.clusters) ? 1 : 0) + (has(self.patches) ? 1 : 0) + (has(self.remove) ? 1 : 0) + (has(self.secrets) ? 1 : 0)"
                  maxItems: 1024
                  type: array
                requires:
                  description: "What must hold in a cluster before it is changed. An unmet entry is a wait."
                  items:
                    description: "Either `workload`, or an object's `apiVersion`, `kind` and `name`."
                    properties:
                      apiVersion:
                        description: "The object's API version."
                        type: string
                      kind:
                        description: "The object's kind."
                        type: string
                      name:
                        description: "The object's name."
                        type: string
                      condition:
                        description: "A condition of the object that must be True. Without one, the object need only exist."
                        type: string
                      workload:
                        description: "A FleetWorkload of this namespace, which must be Ready in the cluster."
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                      - message: "give either workload, or apiVersion, kind and name"
                        rule: "has(self.workload) ? !has(self.apiVersion) && !has(self.kind) && !has(self.name) && !has(self.condition) : has(self.apiVersion) && has(self.kind) && has(self.name)"
                      - message: "has an unknown field, or one with no value; its fields are apiVersion, condition, kind, name, workload"
                        rule: "size(dyn(self)) <= (has(self.apiVersion) ? 1 : 0) + (has(self.condition) ? 1 : 0) + (has(self.kind) ? 1 : 0) + (has(self.name) ? 1 : 0) + (has(self.workload) ? 1 : 0)"
                  maxItems: 64
                  type: array
                rollout:
                  default: {}
                  description: "How a change spreads. Editing it makes no revision."
                  properties:
                    ignoreDisruptionBudgets:
                      description: "Delete pods in place of evicting them, for PodDisruptionBudgets that could never allow a restart."
                      type: boolean
                    maxConcurrentClusters:
                      description: "How many clusters change at once: a count or a percentage. Defaults to 1."
                      maximum: 4294967295.0
                      minimum: 1.0
                      pattern: "^(100|[1-9][0-9]?)%$"
                      x-kubernetes-int-or-string: true
                    maxFailedClusters:
                      description: "How many clusters may refuse or fail a revision before it halts: a count or a percentage. Defaults to 0."
                      maximum: 4294967295.0
                      minimum: 0.0
                      pattern: "^(100|[1-9]?[0-9])%$"
                      x-kubernetes-int-or-string: true
                    onCreateFailure:
                      description: "`Abort` stops the rollout. `Ignore` reports the failure, but frees the permit and holds nothing up."
                      enum:
                        - Abort
                        - Ignore
                      type: string
                    onUpdateFailure:
                      description: "`Rollback` restores the cluster's last good revision. `Abort` leaves everything as it is."
                      enum:
                        - Rollback
                        - Abort
                      type: string
                    order:
                      description: "StatefulSets to update first, in this order. The rest follow as listed."
                      items:
                        type: string
                      type: array
                    podTimeout:
                      description: "How long a new pod may take to be Ready. Defaults to 10m."
                      maxLength: 32
                      type: string
                      x-kubernetes-validations:
                        - message: "must be a duration such as 30s, 10m or 1h30m"
                          rule: "self != '' && self.matches('^([0-9]{1,5}h)?([0-9]{1,5}m)?([0-9]{1,5}s)?([0-9]{1,5}ms)?$')"
                    settle:
                      description: "How long all pods must stay Ready before a cluster is done. Defaults to 30s."
                      maxLength: 32
                      type: string
                      x-kubernetes-validations:
                        - message: "must be a duration such as 30s, 10m or 1h30m"
                          rule: "self != '' && self.matches('^([0-9]{1,5}h)?([0-9]{1,5}m)?([0-9]{1,5}s)?([0-9]{1,5}ms)?$')"
                    shards:
                      description: "Lets independent groups of StatefulSets change side by side."
                      properties:
                        label:
                          description: "Sets that share this label's value, on the set or on its pod template, form a shard."
                          type: string
                        maxConcurrent:
                          description: "The most shards changed together."
                          minimum: 1.0
                          type: integer
                        maxConcurrentPercent:
                          description: "The most shards changed together, as a share of all. It never rounds below one."
                          maximum: 100.0
                          minimum: 1.0
                          type: integer
                      required:
                        - label
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-validations:
                        - message: "has an unknown field, or one with no value; its fields are label, maxConcurrent, maxConcurrentPercent"
                          rule: "size(dyn(self)) <= (has(self.label) ? 1 : 0) + (has(self.maxConcurrent) ? 1 : 0) + (has(self.maxConcurrentPercent) ? 1 : 0)"
                    stages:
                      description: "Groups of clusters that change one after the other. A cluster joins the first that selects it, and any left over form a last stage."
                      items:
                        properties:
                          name:
                            description: "Names the stage in status and approvals."
                            maxLength: 63
                            minLength: 1
                            pattern: "^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$"
                            type: string
                          approval:
                            description: "Wait for `ballast approve` before the stage starts."
                            type: boolean
                          clusters:
                            description: "The clusters of this stage."
                            properties:
                              matchExpressions:
                                description: "Requirements that must all hold."
                                items:
                                  properties:
                                    key:
                                      description: "The label's key."
                                      pattern: "^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$"
                                      type: string
                                    operator:
                                      description: "How a label is compared with `values`."
                                      enum:
                                        - In
                                        - NotIn
                                        - Exists
                                        - DoesNotExist
                                      type: string
                                    values:
                                      description: "Needed for `In` and `NotIn`, and not allowed otherwise."
                                      items:
                                        pattern: "^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$"
                                        type: string
                                      type: array
                                  required:
                                    - key
                                    - operator
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-validations:
                                    - message: "has an unknown field, or one with no value; its fields are key, operator, values"
                                      rule: "size(dyn(self)) <= (has(self.key) ? 1 : 0) + (has(self.operator) ? 1 : 0) + (has(self.values) ? 1 : 0)"
                                    - message: "values are needed for In and NotIn, and not allowed otherwise"
                                      rule: "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)"
                                maxItems: 32
                                nullable: true
                                type: array
                              matchLabels:
                                additionalProperties:
                                  nullable: true
                                  pattern: "^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$"
                                  type: string
                                description: "Labels that must all have these values."
                                maxProperties: 32
                                nullable: true
                                type: object
                                x-kubernetes-validations:
                                  - message: "a label has no value; write \"\" if it is to be empty"
                                    rule: "self.all(key, type(self[key]) == string)"
                                  - message: "each key must be a label's key, such as tier or example.com/tier"
                                    rule: "self.all(key, key.matches('^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))"
                            type: object
                            x-kubernetes-map-type: atomic
                            x-kubernetes-preserve-unknown-fields: true
                            x-kubernetes-validations:
                              - message: "has an unknown field, or one with no value; its fields are matchExpressions, matchLabels"
                                rule: "size(dyn(self)) <= (has(self.matchExpressions) ? 1 : 0) + (has(self.matchLabels) ? 1 : 0)"
                          maxConcurrentClusters:
                            description: "Replaces the rollout's limit during this stage. A percentage is of the stage's clusters."
                            maximum: 4294967295.0
                            minimum: 1.0
                            pattern: "^(100|[1-9][0-9]?)%$"
                            x-kubernetes-int-or-string: true
                          soak:
                            description: "How long the stage must stay Ready before the next one starts."
                            maxLength: 32
                            type: string
                            x-kubernetes-validations:
                              - message: "must be a duration such as 30s, 10m or 1h30m"
                                rule: "self != '' && self.matches('^([0-9]{1,5}h)?([0-9]{1,5}m)?([0-9]{1,5}s)?([0-9]{1,5}ms)?$')"
                        required:
                          - name
                          - clusters
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-validations:
                          - message: "has an unknown field, or one with no value; its fields are approval, clusters, maxConcurrentClusters, name, soak"
                            rule: "size(dyn(self)) <= (has(self.approval) ? 1 : 0) + (has(self.clusters) ? 1 : 0) + (has(self.maxConcurrentClusters) ? 1 : 0) + (has(self.name) ? 1 : 0) + (has(self.soak) ? 1 : 0)"
                      maxItems: 32
                      type: array
                      x-kubernetes-validations:
                        - message: "two stages have the same name"
                          rule: "self.all(a, self.exists_one(b, a.name == b.name))"
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-validations:
                    - message: "has an unknown field, or one with no value; its fields are ignoreDisruptionBudgets, maxConcurrentClusters, maxFailedClusters, onCreateFailure, onUpdateFailure, order, podTimeout, settle, shards, stages"
                      rule: "size(dyn(self)) <= (has(self.ignoreDisruptionBudgets) ? 1 : 0) + (has(self.maxConcurrentClusters) ? 1 : 0) + (has(self.maxFailedClusters) ? 1 : 0) + (has(self.onCreateFailure) ? 1 : 0) + (has(self.onUpdateFailure) ? 1 : 0) + (has(self.order) ? 1 : 0) + (has(self.podTimeout) ? 1 : 0) + (has(self.settle) ? 1 : 0) + (has(self.shards) ? 1 : 0) + (has(self.stages) ? 1 : 0)"
                secrets:
                  description: "Secrets of this namespace on the hub, to copy to each cluster."
                  items:
                    description: "A Secret in each member. Its source on the hub must be labelled `ballast.dev/distribute: \"true\"`."
                    properties:
                      name:
                        description: "Its name in the members."
                        type: string
                      from:
                        description: "Its name on the hub, if that differs. May hold `<<cluster.name>>` and `<<cluster.labels.KEY>>`."
                        type: string
                      overwrite:
                        description: "Replace live values, and roll out each edit as a revision. By default only missing keys are added."
                        type: boolean
                    required:
                      - name
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                      - message: "has an unknown field, or one with no value; its fields are from, name, overwrite"
                        rule: "size(dyn(self)) <= (has(self.from) ? 1 : 0) + (has(self.name) ? 1 : 0) + (has(self.overwrite) ? 1 : 0)"
                  maxItems: 256
                  type: array
              required:
                - clusters
                - manifests
              type: object
              x-kubernetes-preserve-unknown-fields: true
              x-kubernetes-validations:
                - message: "has an unknown field, or one with no value; its fields are adopt, clusters, deletionPolicy, drift, hooks, keepLive, manifests, overrides, requires, rollout, secrets"
                  rule: "size(dyn(self)) <= (has(self.adopt) ? 1 : 0) + (has(self.clusters) ? 1 : 0) + (has(self.deletionPolicy) ? 1 : 0) + (has(self.drift) ? 1 : 0) + (has(self.hooks) ? 1 : 0) + (has(self.keepLive) ? 1 : 0) + (has(self.manifests) ? 1 : 0) + (has(self.overrides) ? 1 : 0) + (has(self.requires) ? 1 : 0) + (has(self.rollout) ? 1 : 0) + (has(self.secrets) ? 1 : 0)"
            status:
              default:
                observedGeneration: -1
              properties:
                attention:
                  description: "Some of the clusters that are not Ready, failures first. `ballast status` has them all."
                  items:
                    properties:
                      cluster:
                        description: "The FleetCluster's name."
                        type: string
                      field:
                        description: "The field concerned."
                        type: string
                      message:
                        description: "What is wrong, or awaited."
                        type: string
                      object:
                        description: "The object concerned, as `Kind/name`."
                        type: string
                      reason:
                        description: "A typed reason for the failure or the wait."
                        type: string
                      state:
                        description: "How a workload stands in one cluster."
                        enum:
                          - Failed
                          - Unreachable
                          - Rolling
                          - Waiting
                          - Ready
                        type: string
                    required:
                      - cluster
                      - state
                      - reason
                      - message
                    type: object
                  type: array
                clusters:
                  description: "How many clusters are in each state."
                  properties:
                    failed:
                      description: "Refused or failed the revision."
                      minimum: 0.0
                      type: integer
                    ready:
                      description: "Every pod runs the newest revision and is Ready."
                      minimum: 0.0
                      type: integer
                    rolling:
                      description: "Being changed."
                      minimum: 0.0
                      type: integer
                    selected:
                      description: "All that the workload selects."
                      minimum: 0.0
                      type: integer
                    unreachable:
                      description: "Their agents are not connected."
                      minimum: 0.0
                      type: integer
                    waiting:
                      description: "Waiting for something."
                      minimum: 0.0
                      type: integer
                  type: object
                completedRevision:
                  description: "The newest revision that went through every stage."
                  minimum: 0.0
                  type: integer
                conditions:
                  description: "Ready, Reconciling and Stalled."
                  items:
                    properties:
                      lastTransitionTime:
                        description: "When `status` last changed."
                        format: date-time
                        type: string
                      message:
                        description: "Why, in a sentence."
                        type: string
                      observedGeneration:
                        description: "The generation that it describes."
                        type: integer
                      reason:
                        description: "Why, in one word."
                        type: string
                      status:
                        description: "True or False."
                        type: string
                      type:
                        description: "What the condition is about."
                        type: string
                    type: object
                  type: array
                expeditedIn:
                  description: "The clusters that `ballast expedite --cluster` lets take the newest revision out of turn."
                  items:
                    type: string
                  type: array
                observedGeneration:
                  description: "The generation that this status describes."
                  type: integer
                paused:
                  description: "Whether `ballast pause` is in force for the whole workload."
                  type: boolean
                pausedIn:
                  description: "The clusters in which `ballast pause --cluster` is in force for this workload."
                  items:
                    type: string
                  type: array
                revision:
                  description: "The newest revision, or 0 if there is none yet."
                  minimum: 0.0
                  type: integer
                stages:
                  description: "The progress of each stage, if any are written."
                  items:
                    properties:
                      name:
                        description: "The stage's name."
                        type: string
                      approvedBy:
                        description: "Who approved the stage for this revision."
                        type: string
                      clusters:
                        description: "How many clusters are in each state."
                        properties:
                          failed:
                            description: "Refused or failed the revision."
                            minimum: 0.0
                            type: integer
                          ready:
                            description: "Every pod runs the newest revision and is Ready."
                            minimum: 0.0
                            type: integer
                          rolling:
                            description: "Being changed."
                            minimum: 0.0
                            type: integer
                          selected:
                            description: "All that the workload selects."
                            minimum: 0.0
                            type: integer
                          unreachable:
                            description: "Their agents are not connected."
                            minimum: 0.0
                            type: integer
                          waiting:
                            description: "Waiting for something."
                            minimum: 0.0
                            type: integer
                        type: object
                      soakUntil:
                        description: "When the soak ends, if the stage stays Ready."
                        format: date-time
                        type: string
                      state:
                        description: "How far a stage has come with the newest revision."
                        enum:
                          - Pending
                          - AwaitingApproval
                          - Open
                          - Soaking
                          - Complete
                        type: string
                    required:
                      - name
                      - state
                      - clusters
                    type: object
                  type: array
              type: object
          required:
            - spec
          type: object
      served: true
      storage: true
      subresources:
        status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: fleetclusters.ballast.dev
spec:
  group: ballast.dev
  names:
    kind: FleetCluster
    categories:
      - ballast
    plural: fleetclusters
    shortNames:
      - fc
    singular: fleetcluster
  scope: Cluster
  versions:
    - name: v1alpha1
      additionalPrinterColumns:
        - name: Paused
          jsonPath: ".spec.paused"
          type: boolean
        - name: Joined
          jsonPath: ".status.joinedAt"
          type: date
        - name: Age
          jsonPath: ".metadata.creationTimestamp"
          type: date
      schema:
        openAPIV3Schema:
          description: "A member of the fleet. Only the hub sets its labels."
          properties:
            metadata:
              properties:
                name:
                  maxLength: 63
                  type: string
              type: object
            spec:
              default: {}
              description: "A member of the fleet. Only the hub sets its labels."
              properties:
                paused:
                  description: "Start nothing here, and stop no further pod. The cluster then holds up no stage."
                  type: boolean
              type: object
              x-kubernetes-preserve-unknown-fields: true
              x-kubernetes-validations:
                - message: "has an unknown field, or one with no value; its fields are paused"
                  rule: "size(dyn(self)) <= (has(self.paused) ? 1 : 0)"
            status:
              description: "Records the last join. Whether the agent is connected is not stored; `ballast clusters` shows it."
              properties:
                agentKey:
                  description: "A digest of the public key that joined. Certificates from any earlier join are refused."
                  type: string
                joinedAt:
                  description: "When an agent last joined."
                  format: date-time
                  type: string
                spentInvitation:
                  description: "A digest of the join token that was spent."
                  type: string
              type: object
          type: object
      served: true
      storage: true
      subresources:
        status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: fleetbudgets.ballast.dev
spec:
  group: ballast.dev
  names:
    kind: FleetBudget
    categories:
      - ballast
    plural: fleetbudgets
    shortNames:
      - fb
    singular: fleetbudget
  scope: Cluster
  versions:
    - name: v1alpha1
      additionalPrinterColumns:
        - name: Per
          jsonPath: ".spec.per"
          type: string
        - name: Concurrent
          jsonPath: ".spec.maxConcurrent"
          type: string
        - name: Unavailable
          jsonPath: ".spec.maxUnavailable"
          type: string
        - name: Domains
          jsonPath: ".spec.maxDomains"
          type: integer
        - name: Stalled
          jsonPath: ".status.conditions[?(@.type==\"Stalled\")].status"
          type: string
        - name: Age
          jsonPath: ".metadata.creationTimestamp"
          type: date
      schema:
        openAPIV3Schema:
          description: "A limit across workloads. A target is one workload in one cluster, and starts to change only when every budget that matches it has room."
          properties:
            metadata:
              type: object
            spec:
              default: {}
              description: "A limit across workloads. A target is one workload in one cluster, and starts to change only when every budget that matches it has room."
              properties:
                clusters:
                  description: "The FleetClusters that it covers. All, if left out."
                  properties:
                    matchExpressions:
                      description: "Requirements that must all hold."
                      items:
                        properties:
                          key:
                            description: "The label's key."
                            pattern: "^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$"
                            type: string
                          operator:
                            description: "How a label is compared with `values`."
                            enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                            type: string
                          values:
                            description: "Needed for `In` and `NotIn`, and not allowed otherwise."
                            items:
                              pattern: "^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$"
                              type: string
                            type: array
                        required:
                          - key
                          - operator
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-validations:
                          - message: "has an unknown field, or one with no value; its fields are key, operator, values"
                            rule: "size(dyn(self)) <= (has(self.key) ? 1 : 0) + (has(self.operator) ? 1 : 0) + (has(self.values) ? 1 : 0)"
                          - message: "values are needed for In and NotIn, and not allowed otherwise"
                            rule: "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)"
                      maxItems: 32
                      nullable: true
                      type: array
                    matchLabels:
                      additionalProperties:
                        nullable: true
                        pattern: "^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$"
                        type: string
                      description: "Labels that must all have these values."
                      maxProperties: 32
                      nullable: true
                      type: object
                      x-kubernetes-validations:
                        - message: "a label has no value; write \"\" if it is to be empty"
                          rule: "self.all(key, type(self[key]) == string)"
                        - message: "each key must be a label's key, such as tier or example.com/tier"
                          rule: "self.all(key, key.matches('^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))"
                  type: object
                  x-kubernetes-map-type: atomic
                  x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-validations:
                    - message: "has an unknown field, or one with no value; its fields are matchExpressions, matchLabels"
                      rule: "size(dyn(self)) <= (has(self.matchExpressions) ? 1 : 0) + (has(self.matchLabels) ? 1 : 0)"
                maxConcurrent:
                  description: "The most targets of a domain being changed: a count or a percentage."
                  maximum: 4294967295.0
                  minimum: 1.0
                  pattern: "^(100|[1-9][0-9]?)%$"
                  x-kubernetes-int-or-string: true
                maxDomains:
                  description: "The most domains being changed at once."
                  minimum: 1.0
                  type: integer
                maxUnavailable:
                  description: "The most targets of a domain being changed, degraded or unreachable: a count or a percentage."
                  maximum: 4294967295.0
                  minimum: 1.0
                  pattern: "^(100|[1-9][0-9]?)%$"
                  x-kubernetes-int-or-string: true
                namespaces:
                  description: "Only workloads of these namespaces. Unlike a label, a tenant cannot change that."
                  items:
                    type: string
                  nullable: true
                  type: array
                per:
                  description: "A cluster label: each of its values is a domain with limits of its own. `ballast.dev/cluster` makes each cluster one. Clusters that lack the label share a domain."
                  pattern: "^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$"
                  type: string
                windows:
                  description: "When work may start. At any time, if there is none. A rollback never waits for a window."
                  items:
                    properties:
                      cron:
                        description: "When it opens: minute, hour, day of month, month and day of week."
                        maxLength: 128
                        type: string
                        x-kubernetes-validations:
                          - message: "must be a cron line of five fields, such as '0 2 * * 1-4'"
                            rule: "self.matches('(?i)^([*]|([0-5]?[0-9])(-([0-5]?[0-9]))?)(/[1-9][0-9]?)?(,([*]|([0-5]?[0-9])(-([0-5]?[0-9]))?)(/[1-9][0-9]?)?)* +([*]|([01]?[0-9]|2[0-3])(-([01]?[0-9]|2[0-3]))?)(/[1-9][0-9]?)?(,([*]|([01]?[0-9]|2[0-3])(-([01]?[0-9]|2[0-3]))?)(/[1-9][0-9]?)?)* +([*]|(0?[1-9]|[12][0-9]|3[01]|l)(-(0?[1-9]|[12][0-9]|3[01]|l))?)(/[1-9][0-9]?)?(,([*]|(0?[1-9]|[12][0-9]|3[01]|l)(-(0?[1-9]|[12][0-9]|3[01]|l))?)(/[1-9][0-9]?)?)* +([*]|(0?[1-9]|1[0-2]|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(-(0?[1-9]|1[0-2]|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec))?)(/[1-9][0-9]?)?(,([*]|(0?[1-9]|1[0-2]|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(-(0?[1-9]|1[0-2]|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec))?)(/[1-9][0-9]?)?)* +([*]|(([0-7]|sun|mon|tue|wed|thu|fri|sat)(#[1-5l])?)(-(([0-7]|sun|mon|tue|wed|thu|fri|sat)(#[1-5l])?))?)(/[1-9][0-9]?)?(,([*]|(([0-7]|sun|mon|tue|wed|thu|fri|sat)(#[1-5l])?)(-(([0-7]|sun|mon|tue|wed|thu|fri|sat)(#[1-5l])?))?)(/[1-9][0-9]?)?)*$')"
                      duration:
                        description: "How long it stays open."
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                          - message: "must be a duration such as 30s, 10m or 1h30m"
                            rule: "self != '' && self.matches('^([0-9]{1,5}h)?([0-9]{1,5}m)?([0-9]{1,5}s)?([0-9]{1,5}ms)?$')"
                      timeZone:
                        description: "An IANA name, such as `Europe/Berlin`. Defaults to UTC."
                        maxLength: 64
                        pattern: "^[A-Za-z][A-Za-z0-9_/+-]*$"
                        type: string
                        x-kubernetes-validations:
                          - message: "must be an IANA time zone, such as Europe/Berlin"
                            rule: "self != 'Local' && timestamp('2000-01-01T00:00:00Z').getHours(self) >= 0"
                    required:
                      - cron
                      - duration
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                      - message: "has an unknown field, or one with no value; its fields are cron, duration, timeZone"
                        rule: "size(dyn(self)) <= (has(self.cron) ? 1 : 0) + (has(self.duration) ? 1 : 0) + (has(self.timeZone) ? 1 : 0)"
                  maxItems: 32
                  type: array
                workloads:
                  description: "The FleetWorkloads that it covers, by their labels. All, if left out."
                  properties:
                    matchExpressions:
                      description: "Requirements that must all hold."
                      items:
                        properties:
                          key:
                            description: "The label's key."
                            pattern: "^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$"
                            type: string
                          operator:
                            description: "How a label is compared with `values`."
                            enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                            type: string
                          values:
                            description: "Needed for `In` and `NotIn`, and not allowed otherwise."
                            items:
                              pattern: "^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$"
                              type: string
                            type: array
                        required:
                          - key
                          - operator
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-validations:
                          - message: "has an unknown field, or one with no value; its fields are key, operator, values"
                            rule: "size(dyn(self)) <= (has(self.key) ? 1 : 0) + (has(self.operator) ? 1 : 0) + (has(self.values) ? 1 : 0)"
                          - message: "values are needed for In and NotIn, and not allowed otherwise"
                            rule: "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)"
                      maxItems: 32
                      nullable: true
                      type: array
                    matchLabels:
                      additionalProperties:
                        nullable: true
                        pattern: "^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$"
                        type: string
                      description: "Labels that must all have these values."
                      maxProperties: 32
                      nullable: true
                      type: object
                      x-kubernetes-validations:
                        - message: "a label has no value; write \"\" if it is to be empty"
                          rule: "self.all(key, type(self[key]) == string)"
                        - message: "each key must be a label's key, such as tier or example.com/tier"
                          rule: "self.all(key, key.matches('^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))"
                  type: object
                  x-kubernetes-map-type: atomic
                  x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-validations:
                    - message: "has an unknown field, or one with no value; its fields are matchExpressions, matchLabels"
                      rule: "size(dyn(self)) <= (has(self.matchExpressions) ? 1 : 0) + (has(self.matchLabels) ? 1 : 0)"
              type: object
              x-kubernetes-preserve-unknown-fields: true
              x-kubernetes-validations:
                - message: "maxDomains needs per"
                  rule: "!has(self.maxDomains) || has(self.per)"
                - message: "has an unknown field, or one with no value; its fields are clusters, maxConcurrent, maxDomains, maxUnavailable, namespaces, per, windows, workloads"
                  rule: "size(dyn(self)) <= (has(self.clusters) ? 1 : 0) + (has(self.maxConcurrent) ? 1 : 0) + (has(self.maxDomains) ? 1 : 0) + (has(self.maxUnavailable) ? 1 : 0) + (has(self.namespaces) ? 1 : 0) + (has(self.per) ? 1 : 0) + (has(self.windows) ? 1 : 0) + (has(self.workloads) ? 1 : 0)"
            status:
              properties:
                conditions:
                  description: "Stalled, while the budget cannot be read and so blocks what it may cover."
                  items:
                    properties:
                      lastTransitionTime:
                        description: "When `status` last changed."
                        format: date-time
                        type: string
                      message:
                        description: "Why, in a sentence."
                        type: string
                      observedGeneration:
                        description: "The generation that it describes."
                        type: integer
                      reason:
                        description: "Why, in one word."
                        type: string
                      status:
                        description: "True or False."
                        type: string
                      type:
                        description: "What the condition is about."
                        type: string
                    type: object
                  type: array
              type: object
          required:
            - spec
          type: object
      served: true
      storage: true
      subresources:
        status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: fleetactions.ballast.dev
spec:
  group: ballast.dev
  names:
    kind: FleetAction
    categories:
      - ballast
    plural: fleetactions
    shortNames:
      - fa
    singular: fleetaction
  scope: Namespaced
  versions:
    - name: v1alpha1
      additionalPrinterColumns:
        - name: Workload
          jsonPath: ".spec.workload"
          type: string
        - name: Action
          jsonPath: ".spec.action"
          type: string
        - name: Result
          jsonPath: ".status.result"
          type: string
        - name: By
          jsonPath: ".status.by"
          type: string
        - name: Age
          jsonPath: ".metadata.creationTimestamp"
          type: date
      schema:
        openAPIV3Schema:
          description: "Something that an operator does by hand. It cannot be edited, and takes effect once."
          properties:
            metadata:
              type: object
            spec:
              description: "Something that an operator does by hand. It cannot be edited, and takes effect once."
              properties:
                action:
                  description: "What to do."
                  enum:
                    - Approve
                    - Pause
                    - Resume
                    - Rollback
                    - Retry
                    - Restart
                    - Recreate
                    - Release
                    - Expedite
                    - Overrule
                  type: string
                clusters:
                  description: "Limits Pause, Resume, Retry, Restart, Recreate and an approval of volumes to these clusters. With Expedite, they take the revision out of turn. Release needs it."
                  items:
                    maxLength: 63
                    type: string
                  maxItems: 1024
                  nullable: true
                  type: array
                reason:
                  description: "Why, for the record."
                  maxLength: 1024
                  type: string
                requestedBy:
                  description: "The user's name on the hub. The chart's admission policy refuses any other."
                  maxLength: 256
                  type: string
                revision:
                  description: "For Rollback, the revision to go back to; by default the last one that completed. For any other action, the revision that must be the current one."
                  minimum: 1.0
                  type: integer
                stage:
                  description: "The stage to approve. Without `stage` and `volumes`, Approve covers the stages that wait or, if none does, the risks to volumes."
                  maxLength: 63
                  type: string
                volumes:
                  description: "Approve the risks to volumes that the clusters report now, once."
                  type: boolean
                workload:
                  description: "A FleetWorkload of this namespace."
                  maxLength: 63
                  minLength: 1
                  type: string
                workloadUid:
                  description: "The UID that the workload must have, so that an action which comes back from a backup is not done again. Overrule needs it."
                  maxLength: 64
                  type: string
              required:
                - workload
                - action
              type: object
              x-kubernetes-preserve-unknown-fields: true
              x-kubernetes-validations:
                - message: "an action cannot be edited; make a new one"
                  rule: "self == oldSelf"
                - message: "Approve and Expedite need a revision"
                  rule: "!(self.action in ['Approve', 'Expedite']) || has(self.revision)"
                - message: "Release needs clusters"
                  rule: "self.action != 'Release' || has(self.clusters) && size(self.clusters) > 0"
                - message: "Overrule needs workloadUid"
                  rule: "self.action != 'Overrule' || has(self.workloadUid)"
                - message: "has an unknown field, or one with no value; its fields are action, clusters, reason, requestedBy, revision, stage, volumes, workload, workloadUid"
                  rule: "size(dyn(self)) <= (has(self.action) ? 1 : 0) + (has(self.clusters) ? 1 : 0) + (has(self.reason) ? 1 : 0) + (has(self.requestedBy) ? 1 : 0) + (has(self.revision) ? 1 : 0) + (has(self.stage) ? 1 : 0) + (has(self.volumes) ? 1 : 0) + (has(self.workload) ? 1 : 0) + (has(self.workloadUid) ? 1 : 0)"
            status:
              properties:
                at:
                  description: "When it was decided."
                  format: date-time
                  type: string
                by:
                  description: "`spec.requestedBy`, or else the program that created the action."
                  type: string
                message:
                  description: "What was done, or why nothing was."
                  type: string
                result:
                  description: "Whether the action took effect."
                  enum:
                    - Applied
                    - Rejected
                  type: string
                revision:
                  description: "The revision that the action concerned, or made."
                  minimum: 0.0
                  type: integer
              required:
                - result
                - message
                - by
                - at
              type: object
          required:
            - spec
          type: object
      served: true
      storage: true
      subresources:
        status: {}
