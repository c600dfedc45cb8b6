#!/bin/bash
# run.sh [TEST FLAG...] builds the image, runs this folder's tests beside a real Kubernetes, and removes it all.
# The flags are those of a Go test binary, such as -test.run=Chart. Logs stay in bin/cluster-logs.
#
# The cluster lives in namespaces of its own with no route out, and changes no machine-wide setting.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
root=$(cd "$here/../.." && pwd)

die() {
  echo "cluster: $*" >&2
  exit 1
}

# shellcheck source=tools.sh
. "$here/tools.sh"
# shellcheck source=cgroups.sh
. "$here/cgroups.sh"

check_machine() {
  [[ $(uname -s) == Linux ]] || die "this needs Linux, to run kubelet"
  ((EUID == 0)) || die "this needs root, to run kubelet and containerd"
  for program in go make ip unshare nsenter flock mount openssl tar gzip; do
    command -v "$program" >/dev/null || die "$program is not on PATH; install it"
  done
  check_cgroups
  unshare "${namespaces[@]}" ip link add cni0 type bridge ||
    die "cannot make namespaces with a bridge in them; a container needs to be privileged"
  for dir in "$root" "$cache" "${TMPDIR:-/tmp}"; do
    [[ ! $(realpath -m "$dir")/ =~ ^/(run|var/lib|var/log)/ ]] ||
      die "the cluster has its own /run, /var/lib and /var/log, which would hide $dir; use another place"
  done
}

build() {
  local arch
  arch=$(go env GOHOSTARCH)
  mkdir "$CLUSTER_DIR"/{bin,images}
  MAKEFLAGS='' make -s -C "$root" -f deploy.mk image ARCHS="$arch" VERSION=dev IMAGE=csiward:dev DIST="$CLUSTER_DIR/images"
  mv "$CLUSTER_DIR/images/linux_$arch"/* "$CLUSTER_DIR/bin"
  # The image's flags, so that the two builds share their packages.
  CGO_ENABLED=0 go build -C "$root" -trimpath -buildvcs=false -ldflags='-s -w' -o "$CLUSTER_DIR/bin" ./cmd/faultdriver
  CGO_ENABLED=0 go test -C "$here" -trimpath -tags cluster -vet=off -c -o "$CLUSTER_DIR/bin/cluster.test"
  GOOS=wasip1 GOARCH=wasm go build -C "$here" -trimpath -buildvcs=false -buildmode=c-shared -ldflags='-s -w' \
    -o "$CLUSTER_DIR/tenant.wasm" ./testdata/tenant
  gzip -k "$CLUSTER_DIR/tenant.wasm"
  (cd "$CLUSTER_DIR" && make_images "$arch")
}

# make_images makes localhost/busybox:1, and localhost/NAME:1 for each program.
make_images() {
  mkdir -p busybox/bin busybox/tmp
  cp "$(find "$CLUSTER_DEBS"/{bin,usr/bin} -name busybox -print -quit 2>/dev/null)" busybox/bin/
  for applet in $(busybox/bin/busybox --list); do [[ $applet == busybox ]] || ln -s busybox "busybox/bin/$applet"; done
  tar -C busybox -cf layer.tar .
  make_image busybox "$1" '"Env":["PATH=/bin"],"Cmd":["sleep","2147483647"]'
  for program in bin/faultdriver "$CLUSTER_SIDECARS"/* "$CLUSTER_SPIFFE"/*; do
    tar -C "${program%/*}" -cf layer.tar "${program##*/}"
    make_image "${program##*/}" "$1" "\"Entrypoint\":[\"/${program##*/}\"]"
  done
}

make_image() {
  cat >image.json <<END
{"architecture":"$2","os":"linux","config":{$3},"rootfs":{"type":"layers","diff_ids":["sha256:$(sha256sum layer.tar | cut -d' ' -f1)"]}}
END
  echo '[{"Config":"image.json","RepoTags":["localhost/'"$1"':1"],"Layers":["layer.tar"]}]' >manifest.json
  tar -cf "images/$1.tar" manifest.json image.json layer.tar
}

clean_up() {
  # The namespaces' first process dies with unshare, and all the others with it.
  if [[ -n ${cluster:-} ]]; then kill -KILL "$cluster" && wait "$cluster" || true; fi 2>/dev/null
  for dir in "${cgroups[@]}"; do remove_cgroup "$dir"; done
  rm -rf --one-file-system "$CLUSTER_DIR"
}

check_machine
install_tools
CLUSTER_DIR=$(mktemp -d -t csiward-cluster.XXXXXX)
trap clean_up EXIT
export CLUSTER_DIR CLUSTER_LOGS=$root/bin/cluster-logs PATH=$CLUSTER_DIR/bin:$PATH
mkdir -p "$CLUSTER_LOGS"
exec 8<"$CLUSTER_LOGS"
flock -n 8 || die "another run is using $CLUSTER_LOGS; wait until it has ended"
find "$CLUSTER_LOGS" -mindepth 1 -delete
build
make_cgroups "${CLUSTER_DIR##*/}"
cd "$here"
boot bash node.sh cluster.test -test.v -test.parallel="$((3 * $(nproc)))" -test.timeout=25m "$@" &
cluster=$!
status=0
wait "$cluster" || status=$?
cluster=
((status == 0)) || die "failed; the logs are in $CLUSTER_LOGS"
