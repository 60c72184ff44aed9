# The same object that `nodebridge install --node-agent` makes; a test keeps the two equal.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nodebridge-agent
  namespace: kube-system
  labels:
    app.kubernetes.io/name: nodebridge-agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: nodebridge-agent
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 25%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: nodebridge-agent
    spec:
      hostNetwork: true
      dnsPolicy: Default
      automountServiceAccountToken: false
      enableServiceLinks: false
      priorityClassName: system-node-critical
      terminationGracePeriodSeconds: 10
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
      - operator: Exists
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - {key: nodebridge/agent, operator: NotIn, values: ["off"]}
      containers:
      - name: agent
        # No registry has this name, so a forgotten override pulls nobody else's image.
        image: nodebridge.invalid/nodebridge
        command: [/nodebridge, node, agent]
        args:
        - --root=/host
        - --health=127.0.0.153:9553
        - --cluster-dns=$(CLUSTER_DNS)
        - --zone=$(ZONE)
        - --suffix=$(SUFFIX)
        env:
        - {name: CLUSTER_DNS, value: 10.96.0.10}
        - {name: ZONE, value: cluster.local}
        - {name: SUFFIX, value: nodebridge.cluster.local}
        readinessProbe:
          httpGet: {host: 127.0.0.153, port: 9553, path: /ready}
          periodSeconds: 2
          timeoutSeconds: 2
        livenessProbe:
          httpGet: {host: 127.0.0.153, port: 9553, path: /live}
          periodSeconds: 5
          timeoutSeconds: 2
        terminationMessagePolicy: FallbackToLogsOnError
        resources:
          requests: {cpu: 10m, memory: 32Mi}
          limits: {memory: 128Mi}
        securityContext:
          runAsUser: 0
          runAsGroup: 0
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
            add: [NET_BIND_SERVICE, NET_ADMIN, CHOWN, DAC_OVERRIDE]
          seccompProfile: {type: RuntimeDefault}
          appArmorProfile: {type: Unconfined}
          seLinuxOptions: {type: spc_t}
        volumeMounts:
        - {name: etc, mountPath: /host/etc}
        - {name: run, mountPath: /host/run, mountPropagation: HostToContainer}
      volumes:
      - name: etc
        hostPath: {path: /etc, type: Directory}
      - name: run
        hostPath: {path: /run, type: Directory}
