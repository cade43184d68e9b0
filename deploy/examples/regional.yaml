# Across all databases: one region at a time, at most two changes in it, and only at night.
apiVersion: ballast.dev/v1alpha1
kind: FleetBudget
metadata: {name: one-region-at-night}
spec:
  workloads: {matchLabels: {class: database}}
  per: region
  maxDomains: 1
  maxConcurrent: 2
  windows:
    - {cron: "0 2 * * 1-4", duration: 3h, timeZone: Europe/Berlin}
---
# And never two of them in one cluster.
apiVersion: ballast.dev/v1alpha1
kind: FleetBudget
metadata: {name: one-database-per-cluster}
spec:
  workloads: {matchLabels: {class: database}}
  per: ballast.dev/cluster
  maxConcurrent: 1
