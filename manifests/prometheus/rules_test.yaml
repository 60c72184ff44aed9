# promtool test rules rules_test.yaml
rule_files: [rules.yaml]
tests:
- name: each fault fires its alert
  interval: 1m
  input_series:
  - {series: 'coredns_nodebridge_answers_total{job="dns", form="service", result="clash"}', values: 0x10 1x5}
  - {series: 'coredns_nodebridge_fallback_in_use{instance="a"}', values: 1x15}
  - {series: 'coredns_nodebridge_upstream_state{to="192.0.2.1:53", state="looping"}', values: 1x15}
  - {series: 'coredns_nodebridge_upstreams_usable{instance="a"}', values: 0x15}
  - {series: 'coredns_nodebridge_watch_up{resource="pods"}', values: 0x15}
  promql_expr_test:
  - expr: count by (alertname) (ALERTS{alertstate="firing"})
    eval_time: 15m
    exp_samples:
    - {labels: '{alertname="NodebridgeClash"}', value: 1}
    - {labels: '{alertname="NodebridgeFallbackInUse"}', value: 1}
    - {labels: '{alertname="NodebridgeLoop"}', value: 1}
    - {labels: '{alertname="NodebridgeNoUpstream"}', value: 1}
    - {labels: '{alertname="NodebridgeIndexStale"}', value: 1}

- name: an old clash and brief faults fire none
  interval: 1m
  input_series:
  - {series: 'coredns_nodebridge_answers_total{job="dns", form="service", result="clash"}', values: 3x15}
  - {series: 'coredns_nodebridge_answers_total{job="dns", form="service", result="answer"}', values: 0+60x15}
  - {series: 'coredns_nodebridge_fallback_in_use{instance="a"}', values: 0x13 1 1}
  - {series: 'coredns_nodebridge_upstream_state{to="192.0.2.1:53", state="healthy"}', values: 1x15}
  - {series: 'coredns_nodebridge_upstream_state{to="192.0.2.1:53", state="looping"}', values: 0x13 1 1}
  - {series: 'coredns_nodebridge_upstreams_usable{instance="a"}', values: 1x13 0 0}
  - {series: 'coredns_nodebridge_watch_up{resource="pods"}', values: 1x13 0 0}
  promql_expr_test:
  - expr: ALERTS{alertstate="firing"}
    eval_time: 15m
    exp_samples: []
