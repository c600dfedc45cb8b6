# A proxy listens on the socket, and passes calls to the container that mounts.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nas-node
spec:
  template:
    spec:
      containers:
        - name: nas
          image: registry.example/nas:1
          args: [--listen=/sockets/inner.sock]
          securityContext: {privileged: true}
          volumeMounts:
            - {name: sockets, mountPath: /sockets}
            - {name: kubelet, mountPath: /var/lib/kubelet, mountPropagation: Bidirectional}
        - name: proxy
          image: registry.example/grpc-proxy:1
          args: [--from=unix:///sockets/csi.sock, --to=unix:///sockets/inner.sock]
          volumeMounts:
            - {name: sockets, mountPath: /sockets}
        - name: register
          image: registry.example/csi-node-driver-registrar:2
          args:
            - --csi-address=/sockets/csi.sock
            - --kubelet-registration-path=/var/lib/kubelet/plugins/nas.example/csi.sock
          volumeMounts:
            - {name: sockets, mountPath: /sockets}
      volumes:
        - name: sockets
          hostPath: {path: /var/lib/kubelet/plugins/nas.example}
        - name: kubelet
          hostPath: {path: /var/lib/kubelet}
