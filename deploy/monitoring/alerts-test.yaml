# For `promtool test rules`.
rule_files: [controller-alerts.yaml, agent-alerts.yaml]
tests:
  # A long rollout with waits and a failover alerts nobody.
  - interval: 1m
    input_series:
      - {series: 'ballast_leader{pod="a"}', values: 1+0x60 0+0x120}
      - {series: 'ballast_leader{pod="b"}', values: 0+0x61 1+0x119}
      - {series: 'ballast_clusters{pod="b"}', values: 0+0x61 3+0x119}
      - {series: 'ballast_agents_connected{pod="b"}', values: 0+0x62 3+0x118}
      - {series: 'ballast_permits{pod="a"}', values: 1+0x60 0+0x120}
      - {series: 'ballast_permits{pod="b"}', values: 0+0x61 1+0x119}
      - {series: 'ballast_permits_granted_total{pod="a"}', values: 0+1x60 60+0x120}
      - {series: 'ballast_permits_granted_total{pod="b"}', values: 0+0x61 0+1x119}
      - {series: 'ballast_workloads_stalled{pod="b"}', values: 0+0x180}
      - {series: 'ballast_ledger_bytes{pod="a"}', values: 100+0x60 900000+0x120}
      - {series: ballast_agent_connected, values: 1+0x60 0 0 1+0x118}
      - {series: 'ballast_agent_targets{state="Waiting", reason="Permit"}', values: 1+0x180}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertstate="firing"}[3h])', eval_time: 3h, exp_samples: []}

  # Nothing is running.
  - interval: 1m
    input_series: []
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="BallastHasNoLeader"}', value: 1}
          - {labels: '{alertname="BallastAgentDisconnected"}', value: 1}

  # Both run, to no effect.
  - interval: 1m
    input_series:
      - {series: 'ballast_leader{pod="a"}', values: 0+0x20}
      - {series: ballast_agent_connected, values: 0+0x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="BallastHasNoLeader"}', value: 1}
          - {labels: '{alertname="BallastAgentDisconnected"}', value: 1}

  # The fleet is in trouble.
  - interval: 1m
    input_series:
      - {series: 'ballast_leader{pod="a"}', values: 1+0x180}
      - {series: 'ballast_workloads_stalled{pod="a"}', values: 2+0x180}
      - {series: 'ballast_workloads_stalled{pod="b"}', values: 0+0x180}
      - {series: 'ballast_clusters{pod="a"}', values: 3+0x180}
      - {series: 'ballast_agents_connected{pod="a"}', values: 2+0x180}
      - {series: 'ballast_permits{pod="a"}', values: 1+0x180}
      - {series: 'ballast_permits_granted_total{pod="a"}', values: 7+0x180}
      - {series: 'ballast_ledger_bytes{pod="a"}', values: 900000+0x180}
      - {series: ballast_agent_connected, values: 1+0x180}
      - {series: 'ballast_agent_targets{state="Failed", reason="CrashLooping"}', values: 1+0x180}
      - {series: 'ballast_agent_targets{state="Failed", reason="HookFailed"}', values: 0+0x180}
      - {series: 'ballast_agent_targets{state="Failed", reason="RollbackFailed"}', values: 1+0x180}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3h
        exp_samples:
          - {labels: '{alertname="BallastRolloutStalled"}', value: 1}
          - {labels: '{alertname="BallastClustersUnreachable"}', value: 1}
          - {labels: '{alertname="BallastRolloutStuck"}', value: 1}
          - {labels: '{alertname="BallastLedgerNearlyFull"}', value: 1}
          - {labels: '{alertname="BallastChangeFailed"}', value: 1}
          - {labels: '{alertname="BallastRollbackFailed"}', value: 1}
    alert_rule_test:
      - alertname: BallastChangeFailed
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, state: Failed, reason: CrashLooping}
            exp_annotations: {summary: "A change was refused or has failed in this cluster: CrashLooping."}
