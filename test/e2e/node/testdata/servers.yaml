# A real GlusterFS server and a real registry. Their programs are the machine's own, lent to busybox pods.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: brick, namespace: storage}
spec:
  serviceName: brick
  selector: {matchLabels: {app: brick}}
  template:
    metadata: {labels: {app: brick}}
    spec:
      nodeName: node2
      terminationGracePeriodSeconds: 1
      containers:
      - name: main
        image: lab.test/busybox:1
        env: [{name: PATH, value: "/usr/sbin:/usr/bin:/bin"}]
        command: [/bin/sh, -ec]
        args:
        - |
          for dir in lib lib64 sbin; do /bin/ln -s usr/$dir /$dir; done
          mkdir -p /var/log/glusterfs /var/run/gluster /var/lib/glusterd /data/brick
          glusterd -N &
          until gluster volume list; do sleep 0.5; done
          gluster --mode=script volume create vol brick-0:/data/brick force
          gluster --mode=script volume start vol
          touch /tmp/ready
          wait
        readinessProbe: {exec: {command: [/bin/test, -e, /tmp/ready]}, periodSeconds: 1}
        securityContext: {capabilities: {add: [SYS_ADMIN]}}
        volumeMounts:
        - {name: usr, mountPath: /usr, readOnly: true}
        - {name: config, mountPath: /etc/glusterfs, readOnly: true}
        - {name: data, mountPath: /data}
      volumes:
      - {name: usr, hostPath: {path: /usr}}
      - {name: config, hostPath: {path: /etc/glusterfs}}
      - {name: data, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata: {name: registry, namespace: storage}
spec: {clusterIP: 10.96.1.2, selector: {app: registry}, ports: [{port: 5000}]}
---
apiVersion: v1
kind: Pod
metadata: {name: registry, namespace: storage, labels: {app: registry}}
spec:
  nodeName: node2
  terminationGracePeriodSeconds: 1
  containers:
  - name: main
    image: lab.test/busybox:1
    command: [/bin/sh, -ec]
    args:
    - |
      for dir in lib lib64; do ln -s usr/$dir /$dir; done
      echo '{version: 0.1, storage: {inmemory: {}}, http: {addr: ":5000", tls: {certificate: /registry/cert.pem, key: /registry/key.pem}}}' >/tmp/config.yaml
      exec /registry/docker-registry serve /tmp/config.yaml
    readinessProbe: {tcpSocket: {port: 5000}, periodSeconds: 1}
    volumeMounts:
    - {name: usr, mountPath: /usr, readOnly: true}
    - {name: registry, mountPath: /registry, readOnly: true}
  volumes:
  - {name: usr, hostPath: {path: /usr}}
  - {name: registry, hostPath: {path: /var/lib/registry}}
