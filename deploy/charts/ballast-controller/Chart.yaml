apiVersion: v2
name: ballast-controller
description: The hub's half of Ballast, a fleet controller for Kubernetes StatefulSets
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
