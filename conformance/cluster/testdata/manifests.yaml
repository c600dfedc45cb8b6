{{define "namespace"}}
apiVersion: v1
kind: Namespace
metadata: {name: {{.Name}}}
---
# A pod without requests starves beside the brokers, which have them.
apiVersion: v1
kind: LimitRange
metadata: {name: requests, namespace: {{.Name}}}
spec: {limits: [{type: Container, defaultRequest: {cpu: 10m}}]}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: tenant, namespace: {{.Name}}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: stranger, namespace: {{.Name}}}
{{end}}

{{define "on nodes"}}{requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [
        {key: kubernetes.io/hostname, operator: In, values: [{{range .}}{{.}}, {{end}}]}]}]}}{{end}}

{{define "driver"}}
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: {{.Driver}}}
spec:
  attachRequired: {{.Spec.Controller}}
  podInfoOnMount: {{not .Spec.NoPodInfo}}
  requiresRepublish: {{.Spec.Republish}}
  volumeLifecycleModes: [Persistent, Ephemeral]
---
{{template "node" .}}
{{if .Spec.Controller}}
---
{{template "controller" .}}
{{end}}
{{end}}

{{define "node"}}
apiVersion: v1
kind: ServiceAccount
metadata: {name: node, namespace: {{.Name}}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: node, namespace: {{.Name}}}
spec:
  selector: {matchLabels: {app: node}}
  {{- if .Spec.Surge}}
  updateStrategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}
  {{- end}}
  template:
    metadata:
      labels: {app: node}
      annotations: {release: "{{.Spec.Release}}"}
    spec:
      serviceAccountName: node
      {{- with .Spec.Nodes}}
      affinity: {nodeAffinity: {{template "on nodes" .}}}
      {{- end}}
      {{- if .Spec.SlowStart}}
      initContainers:
        - name: pull
          image: localhost/busybox:1
          command: [sh, -c, "until [ -e /backend/pulled ]; do sleep 0.2; done"]
          volumeMounts: [{name: backend, mountPath: /backend}]
      {{- end}}
      containers:
        - name: driver
          {{- if .Spec.SPIFFE}}
          image: localhost/spiffe-csi-driver:1
          args: [-node-id, node, -plugin-name, {{.Driver}}, -csi-socket-path, /csi/csi.sock, -workload-api-socket-dir, /backend]
          {{- else}}
          image: localhost/faultdriver:1
          args:
            - --endpoint=unix:///csi/{{if .Spec.Surge}}$(POD_NAME){{else}}csi{{end}}.sock
            - --name={{.Driver}}
            - --node-id={{if .Spec.Nodes}}machine-$(NODE){{else}}{{.Spec.NodeID}}{{end}}
            - --instance=release-{{.Spec.Release}}
            - --backend=/backend
            - --control=/backend/$(POD_NAME).sock
            - --cues=/backend/cues.yaml
            - --without=VOLUME_ACCESSIBILITY_CONSTRAINTS
            - --habits={{.Spec.Habits}}
          {{- end}}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          securityContext: {privileged: true}
          volumeMounts:
            - {name: sockets, mountPath: /csi}
            - {name: backend, mountPath: /backend}
            - {name: pods, mountPath: /var/lib/kubelet/pods, mountPropagation: Bidirectional}
            - {name: plugins, mountPath: /var/lib/kubelet/plugins, mountPropagation: Bidirectional}
            {{- if .Spec.FsType}}
            - {name: dev, mountPath: /dev}
            {{- end}}
        {{- if not .Spec.NoRegistrar}}
        - name: node-driver-registrar
          image: localhost/csi-node-driver-registrar:1
          args:
            - --csi-address=/csi/csi.sock
            - --kubelet-registration-path={{.SocketDir}}/csi.sock
          volumeMounts:
            - {name: sockets, mountPath: /csi}
            - {name: registration, mountPath: /registration}
        {{- end}}
      volumes:
        - {name: sockets, hostPath: {path: {{.SocketDir}}, type: DirectoryOrCreate}}
        - {name: backend, hostPath: {path: {{.Backend.Dir}}}}
        - {name: pods, hostPath: {path: /var/lib/kubelet/pods}}
        - {name: plugins, hostPath: {path: /var/lib/kubelet/plugins}}
        - {name: registration, hostPath: {path: /var/lib/kubelet/plugins_registry}}
        {{- if .Spec.FsType}}
        - {name: dev, hostPath: {path: /dev}}
        {{- end}}
{{end}}

{{/* The lease outlasts a busy machine's pauses, and the attacher's timeout of 15 s for a call. */}}
{{define "election"}}{{if .Spec.Replicas}}--leader-election, --leader-election-retry-period=2s,
            --leader-election-renew-deadline=16s, --leader-election-lease-duration=20s{{end}}{{end}}

{{define "controller"}}
apiVersion: v1
kind: ServiceAccount
metadata: {name: controller, namespace: {{.Name}}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{.Name}}-sidecars}
rules:
  - {apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims], verbs: ["*"]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments, volumeattachments/status], verbs: [get, list, watch, patch]}
  - {apiGroups: ["", storage.k8s.io], resources: [nodes, csinodes, storageclasses], verbs: [get, list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{.Name}}-sidecars}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{.Name}}-sidecars}
subjects: [{kind: ServiceAccount, name: controller, namespace: {{.Name}}}]
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: {{.Name}}}
provisioner: {{.Driver}}
{{- if .Spec.Nodes}}
parameters: {share: data} # a tmpfs would not take its data to another node
{{- else if .Spec.FsType}}
parameters: {csi.storage.k8s.io/fstype: {{.Spec.FsType}}}
{{- else if .Spec.Secrets}}
parameters: {csi.storage.k8s.io/node-stage-secret-name: bucket, csi.storage.k8s.io/node-stage-secret-namespace: {{.Name}}}
---
apiVersion: v1
kind: Secret
metadata: {name: bucket, namespace: {{.Name}}}
stringData: {secretAccessKey: open-sesame}
{{- end}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: controller, namespace: {{.Name}}}
spec:
  selector: {matchLabels: {app: controller}}
  {{- with .Spec.Replicas}}
  replicas: {{len .}}
  {{- end}}
  strategy: {type: Recreate} # a single replica elects no leader
  template:
    metadata: {labels: {app: controller}}
    spec:
      serviceAccountName: controller
      {{- with .Spec.Replicas}}
      affinity:
        nodeAffinity: {{template "on nodes" .}}
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: controller}}}]
      initContainers:
        - name: standby
          image: localhost/busybox:1
          command: [sh, -c, "until [ $NODE = {{index . 0}} -o -e /backend/elected ]; do sleep 0.5; done"]
          env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
          volumeMounts: [{name: backend, mountPath: /backend}]
      {{- end}}
      containers:
        - name: driver
          image: localhost/faultdriver:1
          args:
            - --endpoint=unix:///csi/csi.sock
            - --name={{.Driver}}
            - --instance={{if .Spec.Replicas}}$(POD_NAME){{else}}controller{{end}}
            - --control=/backend/$(POD_NAME).sock
            - --backend=/backend
            - --without=VOLUME_ACCESSIBILITY_CONSTRAINTS,{{if not .Spec.Lists}}LIST_VOLUMES,{{end}}LIST_VOLUMES_PUBLISHED_NODES,GET_VOLUME
          env: [{name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
          volumeMounts:
            - {name: sockets, mountPath: /csi}
            - {name: backend, mountPath: /backend}
        - name: csi-attacher
          image: localhost/csi-attacher:1
          args: [--csi-address=/csi/csi.sock, --reconcile-sync=2s, --retry-interval-max=5s, {{template "election" .}}]
          volumeMounts: [{name: sockets, mountPath: /csi}]
        - name: csi-provisioner
          image: localhost/csi-provisioner:1
          args: [--csi-address=/csi/csi.sock, --retry-interval-max=5s, {{template "election" .}}]
          volumeMounts: [{name: sockets, mountPath: /csi}]
      volumes:
        - {name: sockets, emptyDir: {}}
        - {name: backend, hostPath: {path: {{.Backend.Dir}}}}
{{end}}

{{define "claim"}}
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: {{.Claim}}, namespace: {{.Trial.Name}}}
spec:
  storageClassName: {{.Trial.Name}}
  accessModes: [{{or .Mode "ReadWriteOnce"}}]
  resources: {requests: {storage: {{if .Trial.Spec.FsType}}320Mi{{else}}1Mi{{end}}}}
{{end}}

{{define "deployment"}}
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{.Name}}, namespace: {{.Trial.Name}}}
spec:
  replicas: {{or .Replicas 1}}
  selector: {matchLabels: {app: {{.Name}}}}
  template:
    metadata: {labels: {app: {{.Name}}}}
    spec:
      serviceAccountName: tenant
      automountServiceAccountToken: false
      {{- if .Seed}}
      initContainers: [{name: seed, image: "localhost/busybox:1", command: [ls, /seed], volumeMounts: [{name: seed, mountPath: /seed}]}]
      {{- end}}
      containers:
        - name: app
          image: localhost/busybox:1
          command: [sh, -c, "trap exit TERM; sleep 2147483647 & wait"]
          volumeMounts: [{{if .Claim}}{name: data, mountPath: /data}{{end}}]
      volumes:
        {{- with .Claim}}
        - {name: data, persistentVolumeClaim: {claimName: {{.}}}}
        {{- end}}
        {{- with .Seed}}
        - {name: seed, persistentVolumeClaim: {claimName: {{.}}}}
        {{- end}}
{{end}}

{{define "app"}}
{{- if .Claim}}
{{template "claim" .}}
---
{{- end}}
apiVersion: v1
kind: Pod
metadata: {name: {{.Name}}, namespace: {{.Trial.Name}}}
spec:
  serviceAccountName: {{or .Account "tenant"}}
  {{- if .Gated}}
  schedulingGates: [{name: cue}]
  {{- end}}
  {{- with .Node}}
  nodeSelector: {kubernetes.io/hostname: {{.}}}
  {{- end}}
  automountServiceAccountToken: false # so that every FailedMount is about the driver's volume
  containers:
    - name: app
      image: localhost/busybox:1
      command: [sh, -c, "trap exit TERM; sleep 2147483647 & wait"]
      volumeMounts: [{name: data, mountPath: /data}]
  volumes: [{{template "volume" .}}]
{{end}}

{{define "volume"}}{name: data, {{if .Claim}}persistentVolumeClaim: {claimName: {{.Claim}}}
  {{- else}}csi: {driver: {{.Trial.Driver}}, readOnly: {{.Trial.Spec.SPIFFE}}, volumeAttributes: {fill: "true", plain: "{{.Plain}}"}}{{end}}}{{end}}

{{/* One pod after another checks its volume. It looks twice, since a republish writes the file anew. */}}
{{define "churn"}}
apiVersion: batch/v1
kind: Job
metadata: {name: {{.Name}}, namespace: {{.Trial.Name}}}
spec:
  completions: 100000
  backoffLimit: 100000 # the test judges each failed pod
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: tenant
      automountServiceAccountToken: false
      containers:
        - name: app
          image: localhost/busybox:1
          command: [sh, -c, "grep -q v1 /data/content || { sleep 1; grep -q v1 /data/content; }"]
          volumeMounts: [{name: data, mountPath: /data}]
      volumes: [{{template "volume" .}}]
{{end}}

{{define "witness"}}
apiVersion: v1
kind: Pod
metadata: {name: witness, namespace: {{.Name}}}
spec:
  serviceAccountName: tenant
  containers: [{name: app, image: "localhost/busybox:1", command: [sh, -c, "trap exit TERM; sleep 2147483647 & wait"]}]
{{end}}
