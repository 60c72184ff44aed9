# Alerts for Prometheus's rule_files. For the Prometheus Operator, this is the spec of a PrometheusRule.
groups:
- name: nodebridge
  rules:
  - alert: NodebridgeClash
    # A name that several namespaces share is harmless until a node asks for it.
    expr: sum by (job) (increase(coredns_nodebridge_answers_total{result="clash"}[10m])) > 0
    labels: {severity: warning}
    annotations:
      summary: A node asked for a short name that several namespaces have, and got NXDOMAIN.
      description: CoreDNS's log has the name. Use a longer one, or settle it with `prefer`.

  - alert: NodebridgeFallbackInUse
    expr: coredns_nodebridge_fallback_in_use == 1
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.instance }} sends outside names to a fallback."
      description: The site's own names may fail. On a node, the TXT records of _upstreams.<suffix> say why.

  - alert: NodebridgeLoop
    expr: coredns_nodebridge_upstream_state{state="looping"} == 1
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.to }} sends queries back to cluster DNS, and is set aside."
      description: Have that resolver forward only the cluster zone to the cluster.

  - alert: NodebridgeNoUpstream
    expr: coredns_nodebridge_upstreams_usable == 0
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: "{{ $labels.instance }} cannot resolve outside names."
      description: Mend an upstream, or add a `fallback`. An air-gapped cluster should drop this rule.

  - alert: NodebridgeIndexStale
    expr: coredns_nodebridge_watch_up == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.instance }} cannot watch {{ $labels.resource }}, so its names may be out of date."
      description: Check the API server, and that CoreDNS's service account may list and watch that resource.
