# The callers rely on the default address, and one has no arguments at all.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: disk-controller
spec:
  template:
    spec:
      containers:
        - name: disk
          image: registry.example/disk:3
          args: [--endpoint=unix:///run/csi/socket]
          volumeMounts:
            - {name: sockets, mountPath: /run/csi}
        - name: attach
          image: registry.example/csi-attacher:4
          args:
            - --v=2
          volumeMounts:
            - {name: sockets, mountPath: /run/csi}
        - name: resize
          image: registry.example/csi-resizer:2
          volumeMounts:
            - {name: sockets, mountPath: /run/csi}

      volumes:
        - name: sockets
          emptyDir: {}
