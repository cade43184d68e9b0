# One member of a quorum in each cluster. While any member is down, for whatever reason, no other is touched; the one
# that is down can still be repaired.
apiVersion: ballast.dev/v1alpha1
kind: FleetBudget
metadata: {name: registry-quorum}
spec:
  workloads: {matchLabels: {quorum: registry}}
  maxUnavailable: 1
---
apiVersion: ballast.dev/v1alpha1
kind: FleetWorkload
metadata: {name: registry, labels: {quorum: registry}}
spec:
  clusters: {matchLabels: {tier: data}}
  manifests:
    - apiVersion: v1
      kind: Service
      metadata: {name: registry}
      spec: {clusterIP: None, selector: {app: registry}, ports: [{port: 2181}]}
    - apiVersion: apps/v1
      kind: StatefulSet
      metadata: {name: registry}
      spec:
        replicas: 1
        serviceName: registry
        selector: {matchLabels: {app: registry}}
        template:
          metadata: {labels: {app: registry}}
          spec:
            containers:
              # How the members find each other across clusters is left to you.
              - name: registry
                image: zookeeper:3.9
                readinessProbe: {tcpSocket: {port: 2181}}
                volumeMounts: [{name: data, mountPath: /data}]
        volumeClaimTemplates:
          - metadata: {name: data}
            spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
