#!/usr/bin/env bash
# run.sh FOLDER[=PATTERN]... [FLAG...] builds the tests of the packages in the folders, with the tags long and guest, and runs those
# that match with the flags, in one guest for each kernel, all at once. KERNELS picks the kernels. The guest has no compiler, so it gets csiward built.
set -euo pipefail
cd "$(dirname "$0")/../.."
fail() { echo "$*" >&2 && exit 2; }
parts=()
while [[ ${1:--} != -* ]]; do parts+=("$1") && shift; done
((${#parts[@]})) || fail "usage: run.sh FOLDER[=PATTERN]... [FLAG...], with folders such as conformance/guest"
declare -A images=([6.1]=linux-image-amd64 [6.12]=linux-image-6.12-amd64) guests=()
for kernel in ${KERNELS:=6.1 6.12}; do
  [[ -v images[$kernel] ]] || fail "KERNELS has $kernel; choose from ${!images[*]}"
done

mkdir -p bin
out=$(mktemp -d bin/guest.XXXXXX)
trap 'kill $(jobs -p) 2>/dev/null || true; rm -rf "$out"' EXIT
export CGO_ENABLED=0 GOARCH=amd64 GUEST_CLOCK=${GUEST_CLOCK:-counted}
folders=("${parts[@]%%=*}")
go build -buildvcs=false -ldflags='-s -w' -o "$out/" ./cmd/csiward
go test -c -tags long,guest -vet=off -ldflags='-s -w' -o "$out/" "${folders[@]/#/./}"

# in_guest KERNEL FLAG... leaves the share before any test starts, since the clock would leap. With CI set, no test may skip.
in_guest() {
  [[ $(uname -r) == "$1".* ]] || { echo "the guest runs Linux $(uname -r), not $1" && return 1; }
  cp "$out"/* /usr/bin && cd /tmp || return
  export CI=true CSIWARD_GUEST=true CSIWARD_BINARY=/usr/bin/csiward
  local status=0
  for part in "${parts[@]}"; do
    echo "$part on Linux $(uname -r)"
    program=$(basename "${part%%=*}").test pattern=
    [[ $part != *=* ]] || pattern=${part#*=}
    [[ -z $pattern || -n $("$program" -test.list="$pattern") ]] || { echo "no test matches" && return 1; }
    # A test that the kernel will not let die ends the guest, with the blocked tasks on its console.
    (sleep 62m && dmesg -n 8 && echo w >/proc/sysrq-trigger && echo o >/proc/sysrq-trigger) &
    "$program" -test.timeout=60m -test.parallel=8 -test.run="$pattern" "${@:2}" || status=1
    kill $!
  done
  return $status
}
for kernel in $KERNELS; do
  GUEST_KERNEL=${images[$kernel]} conformance/guest/boot.sh . bash -c "$(declare -p out parts && declare -f in_guest); in_guest \"\$@\"" - "$kernel" "$@" \
    &> >(sed -u "s/^/$kernel: /") &
  guests[$kernel]=$!
done
failed=
for kernel in $KERNELS; do wait "${guests[$kernel]}" || failed+=" $kernel"; done
[[ -z $failed ]] || fail "FAILED on Linux$failed"
