# HOST:PORT at which agents and the ballast command reach the controller. It goes into join tokens.
# Unless set, it is the host of the ingress or route on port 443, or else the Service's name inside the hub.
advertise: ""

# A kubernetes.io/tls Secret with a CA, in place of the one that the controller makes. cert-manager may renew it.
caSecret: ""

# One leads, and the others stand by.
replicas: 2

# The controller ends TLS itself and knows agents by their certificates. Whatever exposes it must pass TCP through.
service:
  type: ClusterIP
  port: 8443
  nodePort: null
  annotations: {}
  loadBalancerClass: ""
  loadBalancerSourceRanges: []

# An Ingress, made once it has a host. The annotations must ask your ingress controller for TLS passthrough.
ingress:
  host: ""
  className: ""
  annotations: {}

# A Gateway API TLSRoute, made once it has a host. Its parents need a listener in Passthrough mode.
tlsRoute:
  host: ""
  # Unless set, v1; or v1alpha2 in a cluster that serves only that.
  apiVersion: ""
  parentRefs: []

crds:
  # They are upgraded with the chart and outlive it. Turn this off if you apply `ballast crds` yourself.
  install: true

# The ClusterRoles ballast-view, ballast-edit and ballast-operate. The first is part of Kubernetes' own `view`.
userRoles:
  # Makes the other two part of `edit` and `admin`. Whoever may edit a namespace of the hub can then run pods in the
  # namespace of that name in every member.
  aggregateToEdit: false

image:
  # A host and a path, which go before the repository.
  registry: ""
  repository: ballast-controller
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
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 1Gi}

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
