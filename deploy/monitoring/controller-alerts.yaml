# Prometheus rules for the hub. They are also the `spec` of a PrometheusRule.
#
# A standby reports zeroes, so the fleet's gauges are summed over replicas. Waiting is not failing, and alerts nobody.
groups:
  - name: ballast-controller
    rules:
      - alert: BallastHasNoLeader
        expr: sum without (instance, pod) (ballast_leader) == 0 or absent(ballast_leader)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No controller leads. Workloads keep running, but no change starts.
      - alert: BallastRolloutStalled
        expr: sum without (instance, pod) (ballast_workloads_stalled) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Stalled rollouts: {{ $value }}. `ballast status -A` says why."
      - alert: BallastClustersUnreachable
        expr: sum without (instance, pod) (ballast_clusters - ballast_agents_connected) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Clusters with no agent connected: {{ $value }}. `ballast clusters` names them."
      - alert: BallastRolloutStuck
        expr: |
          sum without (instance, pod) (ballast_permits) > 0
          unless sum without (instance, pod) (increase(ballast_permits_granted_total[1h])) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Permits are held, and none has been granted for two hours. `ballast status -A` shows who holds them.
      - alert: BallastLedgerNearlyFull
        expr: ballast_ledger_bytes > 0.75 * 2^20 and ballast_leader == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The ledger is past three quarters of the 1 MiB that a ConfigMap holds. Once full, it grants no permit.
