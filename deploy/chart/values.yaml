# The name in the driver's CSIDriver object, such as ebs.csi.aws.com. Required. One release serves one driver.
driverName: ""

# The reference that `make image` gave the image, or the one that you pushed it under.
image: csiward:dev
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# kubelet's --root-dir.
kubeletDir: /var/lib/kubelet
# The node's directory with the driver's sockets; the broker adds csiward.sock. Default: KUBELETDIR/plugins/DRIVERNAME.
socketDir: ""
# The node's directory for the journal. Default: /var/lib/csiward/DRIVERNAME.
stateDir: ""

# The driver's sockets in socketDir, as names or globs. Narrow it if the driver has other sockets there.
instances: ["*.sock"]

# These go into the broker's config, which docs/configuration.md describes. A change restarts no pod,
# unless it adds a token or the node's /dev.
waitForDriver: 30s
handover: newest
bypass: false
policies:
  - {profile: auto, mode: observe}
# Profiles of your own by name, written out or as text: --set-file profiles.acme=acme.yaml.
profiles: {}

# Shows the broker kubelet's pods and plugins directories. Without them it undoes nothing.
seesMounts: true

# Each adds the RBAC rules that it needs. With both off the pod gets no token, unless a policy evicts or a rule
# reads facts.persistent_volume. Turn volumes on for a module that reads it.
kubernetes:
  events: false
  volumes: false

# The name that you gave to csiward policy pack, or a ConfigMap of your own. Its keys appear beside the config,
# for policies such as {wasm: tenant.wasm.gz}.
modulesConfigMap: ""
# A Secret like those of imagePullSecrets, for policies such as {wasm: "oci://REPOSITORY@sha256:DIGEST"}.
modulesPullSecret: ""

# /metrics, /healthz and /readyz, on the pod's own address.
httpPort: 9810
logLevel: 0

# See docs/operating.md. The rules and the dashboard cover all of a cluster's brokers, so turn them on in one release only.
monitoring:
  podMonitor: false   # needs the Prometheus operator
  rules: false        # a PrometheusRule; needs the Prometheus operator
  dashboard: false    # a ConfigMap for the sidecar of Grafana's chart
  labels: {}          # those that your Prometheus selects by, such as {release: prometheus}

# A new broker starts beside the old one and takes over when that exits, so the driver is not
# deregistered while an image is pulled, and a broker that cannot start replaces nothing.
updateStrategy:
  type: RollingUpdate
  rollingUpdate: {maxSurge: 1, maxUnavailable: 0}

# Give these the driver's values: a broker is not ready on a node without the driver.
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{operator: Exists}]
affinity: {}
priorityClassName: system-node-critical

resources:
  requests: {cpu: 10m, memory: 64Mi}

# The broker has no capability, so it must run as the owner of the driver's socket and of kubelet's directories.
securityContext:
  runAsUser: 0
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}

podAnnotations: {}
podLabels: {}
