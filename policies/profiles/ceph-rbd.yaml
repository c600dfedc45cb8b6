title: Ceph RBD
# Rook and OpenShift put a namespace before the name.
drivers: [rbd.csi.ceph.com, "*.rbd.csi.ceph.com"]
# It needs no fuse: rbd-nbd's daemons end with the driver's pod, but the next one reconnects volumes that name that mounter.
source: {repository: ceph/ceph-csi, version: v3.12.2, commit: dcf14882d, files: [internal/rbd/nodeserver.go, internal/rbd/controllerserver.go, internal/rbd/rbd_healer.go]}
node:
  - use: retry
    why: ABORTED is the driver's lock on a volume. Controllers are left alone, since there it also means that an image is being flattened, which outlasts the retries.
  - use: rollback
    needsMounts: true
    why: The driver undoes its own failed stage, but a repeat trusts the mount that a crash left.
  - use: mountcheck
    needsMounts: true
    why: A publish binds the staging path without checking that it is still a mount.
    settings: {restage: true, slow: report}
  - use: diskcheck
    needsMounts: true
    why: A volume that shows the node's own disk is a mistake. Two static PVs may name one disk on purpose.
    settings: {sharedDisk: report}
  - use: confirm
    needsMounts: true
    why: An expansion grows the filesystem to the size that the node sees, and does not compare that with the size asked for.
  - use: health
    needsMounts: true
    why: A filesystem that fails or turns read-only under a running pod makes no call fail.
