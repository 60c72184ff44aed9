# What nodebridge needs beside any CoreDNS Deployment: the right to list Nodes, and a Corefile. See docs/gitops.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- rbac.yaml
# The generated name changes with the Corefile, so an edit rolls out pod by pod.
configMapGenerator:
- name: coredns-nodebridge
  namespace: kube-system
  files: [Corefile]
