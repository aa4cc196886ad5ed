# promtool test rules rules-test.yaml
rule_files: [rules.yaml]
tests:
  - name: a healthy system with two consoles raises nothing
    interval: 1m
    input_series:
      - {series: 'earwitness_nats_connected{instance="a"}', values: 1x20}
      - {series: 'earwitness_nats_connected{instance="b"}', values: 0x20}
      - {series: 'earwitness_workers{instance="a", role="screen"}', values: 2x20}
      - {series: 'earwitness_workers{instance="b", role="screen"}', values: 0x20}
      - {series: earwitness_analysed_seconds_total, values: 0+6000x20}
      - {series: earwitness_not_analysed_seconds_total, values: 0+60x20}
      - {series: earwitness_screen_kept_share, values: 1x20}
      - {series: earwitness_skipped_escalations_total, values: 3x20}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 20m, exp_samples: []}

  - name: every rule fires on its fault
    interval: 1m
    input_series:
      - {series: earwitness_nats_connected, values: 0x20}
      - {series: 'earwitness_workers{role="track"}', values: 0x20}
      - {series: earwitness_analysed_seconds_total, values: 0x20}
      - {series: earwitness_not_analysed_seconds_total, values: 0+60x20}
      - {series: earwitness_screen_kept_share, values: 0.5x20}
      - {series: earwitness_lag_seconds, values: 11x20}
      - {series: earwitness_skipped_escalations_total, values: 0+1x20}
      - {series: 'earwitness_streams{status="stalled"}', values: 0+1x20}
      - {series: earwitness_drift, values: 1x20}
      - {series: earwitness_webhook_failing, values: 1x20}
      - {series: 'earwitness_store_bytes{store="evidence"}', values: 95x20}
      - {series: 'earwitness_store_limit_bytes{store="evidence"}', values: 100x20}
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{value: 10}]
