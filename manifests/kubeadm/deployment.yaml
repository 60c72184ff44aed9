# Only the fields that change. kubeadm goes on owning the rest, and the Deployment must never be pruned.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: coredns
  namespace: kube-system
  annotations:
    argocd.argoproj.io/sync-options: ServerSideApply=true,Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  selector:
    matchLabels: {k8s-app: kube-dns}
  template:
    metadata:
      labels: {k8s-app: kube-dns}
    spec:
      containers:
      - name: coredns
        image: nodebridge.invalid/nodebridge
      volumes:
      - name: config-volume
        configMap:
          name: coredns-nodebridge
