# node.sh COMMAND... is the first process of the namespaces that run.sh makes, so all else ends with it.
# It starts etcd, the control plane, containerd and kubelet, and runs COMMAND with KUBECONFIG set.
#
# There is no kube-proxy or DNS. The node itself holds the API server's service address.
set -euo pipefail
node_ip=10.99.0.1
api_ip=10.96.0.1

[[ $$ == 1 && -n ${CLUSTER_DIR:-} ]] || {
  echo "cluster: node.sh mounts over /run and /var/lib, and only run.sh may start it" >&2
  exit 1
}

write_configs() {
  openssl genrsa -out sa.key 2048 2>/dev/null
  openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=cluster \
    -addext "subjectAltName=IP:$api_ip" -keyout api.key -out api.crt 2>/dev/null
  openssl rand -hex 16 | tr -d '\n' >token
  echo "$(<token),admin,admin,system:masters" >tokens.csv
  cat >kubeconfig <<END
{"apiVersion":"v1","kind":"Config","current-context":"c","contexts":[{"name":"c","context":{"cluster":"c","user":"u"}}],
 "clusters":[{"name":"c","cluster":{"server":"https://$api_ip","certificate-authority":"$PWD/api.crt"}}],
 "users":[{"name":"u","user":{"token":"$(<token)"}}]}
END
  chmod 600 kubeconfig
  mkdir cni
  cat >cni/10.conflist <<END
{"cniVersion":"1.0.0","name":"pods","plugins":[{"type":"bridge","bridge":"cni0",
 "ipam":{"type":"host-local","subnet":"${node_ip%.*}.0/24","gateway":"$node_ip","routes":[{"dst":"$api_ip/32","gw":"$node_ip"}]}}]}
END
  cat >containerd.toml <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs", "io.containerd.snapshotter.v1.btrfs",
  "io.containerd.snapshotter.v1.zfs", "io.containerd.snapshotter.v1.devmapper"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/busybox:1"
  restrict_oom_score_adj = true # works without CAP_SYS_RESOURCE, as does kubelet's oomScoreAdj: 0
  disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "$CLUSTER_DEBS/usr/lib/cni"
  conf_dir = "$PWD/cni"
END
  cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: $node_ip
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
resolvConf: ""
makeIPTablesUtilChains: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
localStorageCapacityIsolation: false
nodeStatusUpdateFrequency: 2s # a volume is mounted, and detached, only after a status update
volumePluginDir: /var/lib/kubelet/volumeplugins
END
}

isolate() {
  hostname node
  ip link set lo up
  # A bridge without an address of its own takes one from its ports, and so changes it as pods come and go.
  ip link add cni0 address 02:00:00:00:00:01 type bridge
  ip addr add "$node_ip/24" dev cni0
  ip addr add "$api_ip/32" dev cni0
  ip link set cni0 up
  mkdir lib
  mount -t tmpfs tmpfs /run
  mount --bind lib /var/lib
  mount --bind "$CLUSTER_LOGS" /var/log
  umount -R /sys
  mount -t sysfs sysfs /sys
  mount -o remount,bind,ro /sys
  mount -t tmpfs tmpfs /sys/fs/cgroup
  for c in $CLUSTER_CONTROLLERS; do
    mkdir "/sys/fs/cgroup/$c"
    # Controllers that the machine mounts together, as cpu and cpuacct often are, can only be mounted so.
    mount -t cgroup -o "$(awk -F: -v c="$c" '$2 ~ "(^|,|=)" c "(,|$)" {sub(/^name=/, "none,name=", $2); print $2}' /proc/self/cgroup)" \
      cgroup "/sys/fs/cgroup/$c"
  done
  # kubelet insists on these machine-wide values, so it is shown plain files that hold them.
  mount --bind /proc/sys /proc/sys
  mount --bind /proc/sys/net /proc/sys/net
  mount -o remount,bind,ro /proc/sys
  for pair in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    key=${pair%=*}
    echo "${pair#*=}" >"${key##*/}"
    mount --bind "${key##*/}" "/proc/sys/$key"
  done
  mount --bind /dev/null /dev/kmsg
  mount --make-rshared /
}

start() { "$@" >"/var/log/$1.log" 2>&1 & }

await() {
  until "$@" >await.log 2>&1; do
    ((SECONDS < 300)) || {
      echo "cluster: gave up on '$*': $(<await.log)" >&2
      exit 1
    }
    sleep 0.5
  done
}

# supervise_kubelet restarts it as an init system would. A test holds it down with the file kubelet.hold.
supervise_kubelet() {
  while true; do
    kubelet --config kubelet.yaml --kubeconfig kubeconfig --node-ip "$node_ip" -v 2 &
    echo $! >kubelet.pid
    wait $! || true
    sleep 0.5
    while [[ -e kubelet.hold ]]; do sleep 0.2; done
  done
}

start_cluster() {
  start etcd --data-dir /run/etcd --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 \
    --listen-peer-urls http://127.0.0.1:2380 --initial-advertise-peer-urls http://127.0.0.1:2380 \
    --initial-cluster default=http://127.0.0.1:2380
  start containerd -c containerd.toml
  start kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address "$node_ip" --secure-port 443 \
    --service-cluster-ip-range "${api_ip%.*}.0/24" --tls-cert-file api.crt --tls-private-key-file api.key \
    --token-auth-file tokens.csv --authorization-mode RBAC --allow-privileged --service-account-key-file sa.key \
    --service-account-signing-key-file sa.key --service-account-issuer https://kubernetes.default.svc \
    --kubelet-preferred-address-types InternalIP
  for image in images/*.tar; do await ctr -n k8s.io images import "$image"; done
  await kubectl get --raw /readyz
  start kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0 \
    --service-account-private-key-file sa.key --root-ca-file api.crt --flex-volume-plugin-dir /var/lib/kubelet/volumeplugins \
    --node-monitor-grace-period 10m
  start kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0
  supervise_kubelet >/var/log/kubelet.log 2>&1 &
  await kubectl wait --for condition=Ready node/node
  await kubectl get serviceaccount default
  echo "cluster: ready after $SECONDS s" >&2
}

export KUBECONFIG=$CLUSTER_DIR/kubeconfig KUBECACHEDIR=$CLUSTER_DIR/kubecache CLUSTER_API=https://$api_ip
export HELM_CACHE_HOME=$CLUSTER_DIR/helm HELM_CONFIG_HOME=$CLUSTER_DIR/helm HELM_DATA_HOME=$CLUSTER_DIR/helm
export NO_PROXY='*' no_proxy='*' # these addresses exist only here
pushd "$CLUSTER_DIR" >/dev/null
write_configs
isolate
start_cluster
popd >/dev/null
"$@"
