# From `ballast join`. It works once, and later upgrades need none.
joinToken: ""
# In place of joinToken: a Secret of your own, with the token under the key `token`.
joinTokenSecret: ""

# HOST:PORT of the controller, if not the address in the token.
controller: ""

# Confines the agent to these namespaces, with Roles in place of a ClusterRole. They must exist.
namespaces: []

# An admission policy refuses to delete adopted objects until their hand-over is finished.
guardHandover: true

# The most workloads that are changed at once in this cluster.
maxConcurrent: 10

allow:
  # Hooks may run commands in pods.
  exec: false
  # Workloads may bring roles and bindings. Kubernetes lets the agent hand out only rights that it has; see extraRules.
  rbac: false
  # Pods may go beyond the baseline Pod Security level, and so take their nodes over. To allow that in one namespace
  # only, label it pod-security.kubernetes.io/enforce=privileged instead.
  privileged: false
  # More namespaced kinds that workloads may bring:
  #   - {apiGroup: monitoring.coreos.com, resources: [servicemonitors]}
  kinds: []
  # Cluster-scoped kinds that workloads may bring:
  #   - {apiGroup: scheduling.k8s.io, resources: [priorityclasses]}
  clusterScopedKinds: []

# More RBAC rules: to read a kind that `requires` names, or to hold what a workload's Role hands out.
# A rule that could delete a volume claim, or win that right, is refused.
extraRules: []

image:
  # A host and a path, which go before the repository.
  registry: ""
  repository: ballast-agent
  # The chart's appVersion unless set.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

log:
  format: json
  level: info

# Traces are sent once there is an endpoint, such as http://collector.monitoring:4317.
otlp:
  endpoint: ""
  protocol: grpc
  # A Secret whose key `headers` holds name=value pairs, separated by commas.
  headersSecret: ""

# Needs the Prometheus operator.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

# Listen on IPv6 too, where the node has it.
ipv6: true

resources:
  requests: {cpu: 20m, memory: 64Mi}
  limits: {memory: 512Mi}

# On OpenShift, set runAsUser and runAsGroup to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}

# These go into the pod as they are.
podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
env: []
volumes: []
volumeMounts: []
