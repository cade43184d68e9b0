# The spec of a FleetWorkload. The lab has no cluster DNS, so the test adds a Service with a fixed address for each member.
rollout: {settle: 2s}
hooks:
  - trafficLabel: serving
    beforeStop:
      - exec:
          command:
            - sh
            - -ec
            - |
              status=$(etcdctl endpoint status)
              case $status in *true*)
                etcdctl move-leader "$(etcdctl member list | grep -v ", $HOSTNAME," | head -n 1 | cut -d, -f1)"
              esac
        timeout: 1m
    afterStart:
      - httpGet: {port: 2379, path: /health}
manifests:
  - apiVersion: v1
    kind: Service
    metadata: {name: etcd}
    spec:
      type: NodePort
      selector: {app: etcd, serving: "true"}
      ports: [{port: 2379}]
  - apiVersion: policy/v1
    kind: PodDisruptionBudget
    metadata: {name: etcd}
    spec:
      minAvailable: 2
      selector: {matchLabels: {app: etcd}}
  - apiVersion: apps/v1
    kind: StatefulSet
    metadata: {name: etcd}
    spec:
      replicas: 3
      serviceName: etcd
      podManagementPolicy: Parallel
      selector: {matchLabels: {app: etcd}}
      template:
        metadata:
          labels: {app: etcd, serving: "true"}
        spec:
          enableServiceLinks: false
          containers:
            - name: etcd
              image: etcd
              env: [{name: ETCDCTL_API, value: "3"}]
              command:
                - sh
                - -ec
                - >-
                  address=10.96.0.10${HOSTNAME#etcd-};
                  exec etcd --name $HOSTNAME --data-dir /data/etcd
                  --listen-peer-urls http://0.0.0.0:2380 --initial-advertise-peer-urls http://$address:2380
                  --listen-client-urls http://0.0.0.0:2379 --advertise-client-urls http://$address:2379
                  --initial-cluster etcd-0=http://10.96.0.100:2380,etcd-1=http://10.96.0.101:2380,etcd-2=http://10.96.0.102:2380
              readinessProbe:
                httpGet: {port: 2379, path: /health}
                periodSeconds: 1
                timeoutSeconds: 5
              volumeMounts: [{name: data, mountPath: /data}]
      volumeClaimTemplates:
        - metadata: {name: data}
          spec:
            accessModes: [ReadWriteOnce]
            resources: {requests: {storage: 1Gi}}
