# A change goes to the canary clusters first and soaks there. The rest wait for `ballast approve store`, and then
# change a quarter at a time. Clusters in Europe run five replicas.
apiVersion: ballast.dev/v1alpha1
kind: FleetWorkload
metadata: {name: store}
spec:
  clusters: {matchLabels: {tier: data}}
  rollout:
    stages:
      - {name: canary, clusters: {matchLabels: {ring: canary}}, soak: 30m}
      - {name: production, clusters: {}, approval: true, maxConcurrentClusters: "25%"}
  overrides:
    - clusters: {}
      patches:
        - kind: StatefulSet
          metadata: {name: store}
          spec:
            template:
              spec:
                containers:
                  - name: store
                    env: [{name: CLUSTER, value: "<<cluster.name>>"}]
    - clusters: {matchLabels: {region: eu}}
      patches:
        - {kind: StatefulSet, metadata: {name: store}, spec: {replicas: 5}}
  manifests:
    - apiVersion: v1
      kind: Service
      metadata: {name: store}
      spec: {clusterIP: None, selector: {app: store}, ports: [{port: 6379}]}
    - apiVersion: apps/v1
      kind: StatefulSet
      metadata: {name: store}
      spec:
        replicas: 3
        serviceName: store
        selector: {matchLabels: {app: store}}
        template:
          metadata: {labels: {app: store}}
          spec:
            containers:
              - name: store
                image: valkey/valkey:8.0
                readinessProbe: {tcpSocket: {port: 6379}}
                volumeMounts: [{name: data, mountPath: /data}]
        volumeClaimTemplates:
          - metadata: {name: data}
            spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
