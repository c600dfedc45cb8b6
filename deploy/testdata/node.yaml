# A disk driver's node side.
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: disk.example
spec:
  podInfoOnMount: false
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: disk-node  # one on each node
  namespace: storage
spec:
  selector:
    matchLabels: {app: disk-node}
  template:
    metadata:
      labels: {app: disk-node}
    spec:
      serviceAccountName: disk
      containers:
        - name: disk
          image: registry.example/disk:3
          args: ["--endpoint=unix:///run/disk/csi.sock"]
          securityContext: {privileged: true}
          volumeMounts:
            - {name: sockets, mountPath: /run/disk}
            - {name: kubelet, mountPath: /var/lib/kubelet, mountPropagation: Bidirectional}

        # Tells kubelet where to call.
        - name: register
          image: registry.example/csi-node-driver-registrar:2
          args:
            - --csi-address=/plugin/csi.sock
            - "--kubelet-registration-path=/var/lib/kubelet/plugins/disk.example/csi.sock"
          volumeMounts:
            - {name: sockets, mountPath: /plugin/}
        - name: watch
          image: registry.example/livenessprobe:2
          args: [--csi-address=/probed/csi.sock]
          volumeMounts:
            - {name: sockets, mountPath: /probed}
      volumes:
        - name: sockets
          hostPath: {path: /var/lib/kubelet/plugins/disk.example/}
        - name: kubelet
          hostPath: {path: /var/lib/kubelet}
      # The end.
