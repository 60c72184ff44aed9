# Switches kubeadm's CoreDNS to nodebridge. Apply it server-side, from an overlay that sets
# the image `nodebridge.invalid/nodebridge` to the one that you built. See docs/gitops.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../base
- deployment.yaml
