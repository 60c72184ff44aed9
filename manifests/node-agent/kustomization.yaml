# Wires every node's resolver to cluster DNS, which must run nodebridge. See docs/nodes.md.
# In an overlay, set the image `nodebridge.invalid/nodebridge` to the one that you built, and patch the variables
# CLUSTER_DNS, ZONE and SUFFIX if yours differ.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- daemonset.yaml
