# extra-node.sh N, run by a test inside node.sh's cluster, is the node node-N (N from 2 to 9) until it is killed.
# SIGKILL is a power cut, and running it again is a reboot that keeps /var/lib.
#
# The node has its own kubelet, containerd, mount table and network, 10.99.N.0/24. It shares /dev and the
# drivers' storage in /var/lib/backends with the others, so a disk can move between nodes.
set -euo pipefail
n=${1:?give the number of the node}
name=node-$n node_ip=10.99.$n.1 uplink_ip=10.99.0.20$n
: "${CLUSTER_API:?only a test in the cluster of run.sh may start a node}"
# shellcheck source=machine.sh
. "$(dirname "$0")/machine.sh"

if (($$ != 1)); then
  make_cgroups "$name"
  exec 7</proc/self/ns/net
  boot bash "$0" "$n"
fi

on_first_node() { nsenter --net=/proc/self/fd/7 "$@"; }

connect() {
  # The link of the last boot goes only some time after its namespace.
  on_first_node ip link delete "$name" 2>/dev/null || true
  on_first_node ip link add "$name" master cni0 up type veth peer name eth0 address "02:00:00:00:01:0$n" netns $$
  on_first_node ip route replace "${node_ip%.*}.0/24" via "$uplink_ip"
  exec 7<&-
  ip addr add "$uplink_ip/24" dev eth0
  ip link set eth0 up
  ip route add "$api_ip" via 10.99.0.1
  echo 1 >/proc/sys/net/ipv4/ip_forward
}

# new_boot_id gives the node and its containers the ID of this boot. Each container has a /proc of its own, so a hook mounts it there.
new_boot_id() {
  local path=proc/sys/kernel/random/boot_id hook
  cat /proc/sys/kernel/random/uuid >boot_id
  mount --bind boot_id "/$path"
  hook='{"path":"'$(command -v mount)'","args":["mount","-nc","--bind","'$PWD/boot_id'","'$path'"]}'
  ctr oci spec | sed '1a "hooks":{"createContainer":['"$hook"']},' >container.json
  cat >>containerd.toml <<END
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
  base_runtime_spec = "$PWD/container.json"
END
}

mkdir -p "$CLUSTER_DIR/$name/lib/backends" "$CLUSTER_LOGS/$name"
cd "$CLUSTER_DIR/$name"
# Copies of the first node's mounts would keep its disks busy.
umount --lazy /run /var/lib
mount --bind ../lib/backends lib/backends
connect
write_configs
isolate "$name" "$CLUSTER_LOGS/$name"
new_boot_id
start containerd -c containerd.toml
[[ -e imported ]] || import_images
touch imported
supervise_kubelet >>/var/log/kubelet.log 2>&1
