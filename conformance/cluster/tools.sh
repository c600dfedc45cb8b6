# Sourced by run.sh. Fetches and builds what the cluster is made of, once for each version,
# into the cache. Nothing is installed on the machine, so no service starts.

kubernetes_version=1.34.3
etcd_version=3.4.16
helm_version=4.2.0
debian_packages=(containerd runc busybox-static containernetworking-plugins)

cache=${CSIWARD_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/csiward}/cluster

# cached NAME COMMAND... runs COMMAND with the directory $cache/NAME, unless that has been done.
# It fills the directory in place, since conda's programs hold their own paths.
cached() {
  local dir=$cache/$1
  shift
  mkdir -p "$cache"
  (
    flock 9
    [[ ! -e $dir/.done ]] || exit 0
    echo "cluster: making $dir" >&2
    rm -rf "$dir"
    "$@" "$dir"
    touch "$dir/.done"
  ) 9>"$dir.lock"
}

conda_packages() {
  command -v micromamba >/dev/null || die "micromamba is needed to fetch Kubernetes, etcd and Helm"
  micromamba create -y -q -p "${*: -1}" --override-channels -c conda-forge "${@:1:$#-1}" >&2
}

unpack_debs() {
  command -v apt-get >/dev/null || die "apt-get is needed to fetch ${debian_packages[*]}"
  mkdir -p "$1/apt/lists/partial"
  cd "$1"
  # Package lists of its own leave the machine's as they are.
  local apt=(apt-get -qq -o "Dir::State::Lists=$1/apt/lists" -o "Dir::Cache=$1/apt" -o APT::Sandbox::User=root)
  "${apt[@]}" update
  "${apt[@]}" download "${debian_packages[@]}"
  for deb in *.deb; do dpkg -x "$deb" .; done
  rm -r apt ./*.deb
}

# go_tools MODULE PATTERN DIR. Without optimisation the sidecars build in about half the time.
go_tools() {
  CGO_ENABLED=0 go build -C "$1" -buildvcs=false -gcflags='all=-N -l -dwarf=false' -ldflags='-s -w' -o "$3/" "$2"
}

module_key() { cat "$1/go.mod" "$1/go.sum" | sha256sum | cut -c1-12; }

# install_tools sets PATH, and says where the rest is in CLUSTER_DEBS, CLUSTER_SIDECARS and CLUSTER_SPIFFE.
install_tools() {
  local kubernetes=kubernetes-$kubernetes_version-etcd-$etcd_version helm=helm-$helm_version debs sidecars spiffe
  # shellcheck disable=SC1091
  debs=debs-$(. /etc/os-release && echo "$ID-${VERSION_ID:-}")
  sidecars=sidecars-$(module_key "$root/.ci/sidecars")
  spiffe=spiffe-$(module_key "$root/.ci/tools")
  cached "$kubernetes" conda_packages kubernetes-{server,node,client}="$kubernetes_version" etcd="$etcd_version"
  cached "$helm" conda_packages kubernetes-helm="$helm_version"
  cached "$debs" unpack_debs
  cached "$sidecars" go_tools "$root/.ci/sidecars" tool
  cached "$spiffe" go_tools "$root/.ci/tools" github.com/spiffe/spiffe-csi/cmd/spiffe-csi-driver
  export CLUSTER_DEBS=$cache/$debs CLUSTER_SIDECARS=$cache/$sidecars CLUSTER_SPIFFE=$cache/$spiffe
  export PATH=$cache/$kubernetes/bin:$cache/$helm/bin:$CLUSTER_DEBS/usr/bin:$CLUSTER_DEBS/usr/sbin:$PATH
}
