apiVersion: v2
name: ballast-agent
description: Carries out a Ballast hub's plans in one member cluster
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
