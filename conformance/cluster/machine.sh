# Sourced by node.sh and extra-node.sh: what every node is made of. Each sets node_ip, and works in its own directory.
# shellcheck disable=SC2154
api_ip=10.96.0.1

# shellcheck source=cgroups.sh
. "$(dirname "${BASH_SOURCE[0]}")/cgroups.sh"

write_configs() {
  mkdir -p cni
  cat >cni/10.conflist <<END
{"cniVersion":"1.0.0","name":"pods","plugins":[{"type":"bridge","bridge":"cni0",
 "ipam":{"type":"host-local","subnet":"${node_ip%.*}.0/24","rangeEnd":"${node_ip%.*}.199","gateway":"$node_ip",
  "routes":[{"dst":"$api_ip/32","gw":"$node_ip"}]}}]}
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

# isolate NAME LOGS gives the node its name, its pods' network and its own view of the filesystem.
isolate() {
  hostname "$1"
  ip link set lo up
  # A bridge without an address of its own takes one from its ports, and so changes it as pods come and go.
  ip link add cni0 address 02:00:00:00:00:01 type bridge
  ip addr add "$node_ip/24" dev cni0
  ip link set cni0 up
  mkdir -p lib/backends
  mount -t tmpfs tmpfs /run
  mount --rbind lib /var/lib
  mount --bind "$2" /var/log
  umount -R /sys
  mount -t sysfs sysfs /sys
  mount -o remount,bind,ro /sys
  mount_cgroups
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

start() { "$@" >>"/var/log/$1.log" 2>&1 & }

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
    kubelet --config kubelet.yaml --kubeconfig "$KUBECONFIG" --node-ip "$node_ip" -v 2 &
    echo $! >kubelet.pid
    wait $! || true
    sleep 0.5
    while [[ -e kubelet.hold ]]; do sleep 0.2; done
  done
}

import_images() {
  for image in "$CLUSTER_DIR"/images/*.tar; do await ctr -n k8s.io images import "$image"; done
}
