# The probe shares its variables with a caller, and a caller merges another.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: disk-controller
spec:
  template:
    spec:
      containers:
        - &caller
          name: provision
          image: csi-provisioner
          args: &args ["--csi-address=$(ADDRESS)"]
          env: &env
            - {name: ADDRESS, value: &socket /csi/csi.sock}  # anchored
          volumeMounts: &mounts [{name: sockets, mountPath: /csi}]
        - <<: *caller
          name: resize
          image: csi-resizer
        - <<: *caller
          name: probe
          image: livenessprobe
        - name: disk
          image: disk
          args: [--listen, *socket]
          stdin: no
          volumeMounts: *mounts
      volumes: [{name: sockets, emptyDir: {}}]
