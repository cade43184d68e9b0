# Prometheus rules for a member cluster, which work while it is cut off from the hub. They are also the `spec` of a
# PrometheusRule.
groups:
  - name: ballast-agent
    rules:
      - alert: BallastAgentDisconnected
        expr: max without (instance, pod) (ballast_agent_connected) == 0 or absent(ballast_agent_connected)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The agent is down or cannot reach the hub. Workloads keep running, but no change starts.
      - alert: BallastChangeFailed
        expr: sum without (instance, pod) (ballast_agent_targets{state="Failed", reason!="RollbackFailed"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A change was refused or has failed in this cluster: {{ $labels.reason }}."
      - alert: BallastRollbackFailed
        expr: sum without (instance, pod) (ballast_agent_targets{reason="RollbackFailed"}) > 0
        labels: {severity: critical}
        annotations:
          summary: A change failed and could not be undone. The workload is degraded.
