# node.sh COMMAND... is the first process of the namespaces that run.sh makes, so all else ends with it.
# It starts etcd, the control plane and the first node, and runs COMMAND with KUBECONFIG set. COMMAND may run extra-node.sh.
#
# There is no kube-proxy or DNS. The node itself holds the API server's service address.
set -euo pipefail
node_ip=10.99.0.1
# shellcheck source=machine.sh
. "$(dirname "$0")/machine.sh"

[[ $$ == 1 && -n ${CLUSTER_DIR:-} ]] || {
  echo "cluster: node.sh mounts over /run and /var/lib, and only run.sh may start it" >&2
  exit 1
}

write_credentials() {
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
  import_images
  await kubectl get --raw /readyz
  start kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0 \
    --service-account-private-key-file sa.key --root-ca-file api.crt --flex-volume-plugin-dir /var/lib/kubelet/volumeplugins \
    --node-monitor-grace-period 10m
  # The scheduler can miss the binding of a pod's claim, and by default looks again only after five minutes.
  start kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0 --pod-max-in-unschedulable-pods-duration 10s
  supervise_kubelet >/var/log/kubelet.log 2>&1 &
  await kubectl wait --for condition=Ready node/node
  await kubectl get serviceaccount default
  echo "cluster: ready after $SECONDS s" >&2
}

export KUBECONFIG=$CLUSTER_DIR/kubeconfig KUBECACHEDIR=$CLUSTER_DIR/kubecache CLUSTER_API=https://$api_ip
export HELM_CACHE_HOME=$CLUSTER_DIR/helm HELM_CONFIG_HOME=$CLUSTER_DIR/helm HELM_DATA_HOME=$CLUSTER_DIR/helm
export NO_PROXY='*' no_proxy='*' # these addresses exist only here
pushd "$CLUSTER_DIR" >/dev/null
write_credentials
write_configs
isolate node "$CLUSTER_LOGS"
ip addr add "$api_ip/32" dev cni0
start_cluster
popd >/dev/null
"$@"
