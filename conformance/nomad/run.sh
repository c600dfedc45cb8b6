#!/bin/bash
# run.sh [TEST FLAG...] runs this folder's tests, which start real Nomad agents.
#
# The agents live in namespaces of their own, with loopback only and an empty /run. They reach
# nothing of the machine's, and whatever they start ends with the tests.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
cd "$here"

die() {
  echo "nomad: $*" >&2
  exit 1
}

# shellcheck source=../cluster/cgroups.sh
. ../cluster/cgroups.sh

# Only the first process of the namespaces below may mount over /run.
if (($$ == 1)) && [[ -n ${NOMAD_TEST_DIR:-} ]]; then
  ip link set lo up
  mount -t tmpfs tmpfs /run
  umount -R /sys
  mount -t sysfs sysfs /sys
  mount_cgroups
  # This shell stays the first process, and reaps what a killed agent leaves.
  "$NOMAD_TEST_DIR/nomad.test" -test.v -test.parallel=2 -test.timeout=10m "$@"
  exit
fi

((EUID == 0)) || die "this needs root, to run a Nomad client"
for program in go nomad ip unshare; do
  command -v "$program" >/dev/null || die "$program is not on PATH; install it"
done
check_cgroups

clean_up() {
  if [[ -n ${tests:-} ]]; then kill -KILL "$tests" && wait "$tests" || true; fi 2>/dev/null
  for dir in "${cgroups[@]}"; do remove_cgroup "$dir"; done
  rm -rf --one-file-system "$NOMAD_TEST_DIR"
}

NOMAD_TEST_DIR=$(mktemp -d -t csiward-nomad.XXXXXX)
trap clean_up EXIT
export NOMAD_TEST_DIR CGO_ENABLED=0
go build -buildvcs=false -ldflags='-s -w' -o "$NOMAD_TEST_DIR" ../../cmd/csiward ../../cmd/faultdriver ./testdata/app
go test -tags nomad -vet=off -c -o "$NOMAD_TEST_DIR/nomad.test"
make_cgroups "${NOMAD_TEST_DIR##*/}"
# The caller's own settings must not point the tests' commands at another Nomad.
for name in "${!NOMAD_@}"; do [[ $name == NOMAD_TEST_DIR ]] || unset "$name"; done
boot bash "$here/run.sh" "$@" &
tests=$!
status=0
wait "$tests" || status=$?
tests=
exit "$status"
