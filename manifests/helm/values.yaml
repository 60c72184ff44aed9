# Values for the CoreDNS project's Helm chart, released in kube-system. Apply ../base/rbac.yaml first. See docs/gitops.md.
image:
  repository: nodebridge.invalid/nodebridge # the image that you built
  tag: set-me

# The account that ../base/rbac.yaml lets list Nodes.
serviceAccount:
  create: true
  name: coredns

# Helm replaces a list whole, so this one is complete. Copy in any server or plugin that your release adds.
servers:
- zones:
  - zone: .
    use_tcp: true
  port: 53
  plugins:
  - name: kubernetes
    parameters: cluster.local in-addr.arpa ip6.arpa
    configBlock: |-
      pods insecure
      fallthrough in-addr.arpa ip6.arpa
      ttl 30
  - name: nodebridge
    configBlock: |-
      upstream /etc/resolv.conf
  - {name: cache, parameters: "30"}
  - {name: loadbalance}
  - {name: reload}
  - {name: errors}
  - {name: prometheus, parameters: "0.0.0.0:9153"}
  - {name: ready}
  - {name: health, configBlock: lameduck 10s}
