---
apiVersion: apps/v1
kind: Deployment
metadata:
    name: disk-controller
    namespace: storage
    annotations:
        note: >
            Four spaces, and lists
            that are not indented.
spec:
    selector:
        matchLabels:
            app: disk-controller
    template:
        metadata:
            labels:
                app: disk-controller
        spec:
            serviceAccountName: disk
            automountServiceAccountToken: false
            securityContext:
                runAsUser: 1000
            volumes:
            - name: sockets
              emptyDir: {}
            containers:
            - name: provision
              image: registry.example/csi-provisioner:5
              args:
              - '--csi-address=$(ADDRESS)'
              env:
              - name: ADDRESS
                value: unix:///csi/control.sock # the driver
              volumeMounts:
              - name: sockets
                mountPath: /csi
            - name: attach
              image: registry.example/csi-attacher:4
              command:
              - sh
              - -ec
              - |
                until test -S /csi/control.sock; do sleep 1; done
                exec /csi-attacher \
                  -csi-address "/csi/control.sock"
              volumeMounts:
              - name: sockets
                mountPath: /csi
            - name: disk
              image: registry.example/disk:3
              env:
              - name: CSI_ENDPOINT
                value: unix://csi/control.sock
              - name: ADDONS_ENDPOINT
                value: unix://csi/addons.sock
              volumeMounts:
              - name: sockets
                mountPath: /csi
