image: redis:7.2
replicas: 3
size: 1Gi
