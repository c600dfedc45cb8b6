title: CephFS
# Rook and OpenShift put a namespace before the name.
drivers: [cephfs.csi.ceph.com, "*.cephfs.csi.ceph.com"]
fuse: true
source: {repository: ceph/ceph-csi, version: v3.12.2, commit: dcf14882d, files: [internal/cephfs/nodeserver.go, internal/cephfs/fuserecovery.go, internal/cephfs/controllerserver.go]}
node:
  - use: retry
    why: ABORTED is the driver's lock on a volume. Controllers are left alone, since there it also means that a clone is being copied, and each retry would ask Ceph again.
  - use: mountcheck
    needsMounts: true
    why: A publish restores a lost FUSE stage by itself, but fails for good on a lost kernel mount.
    settings: {restage: true, slow: report}
  - use: health
    needsMounts: true
    why: A share that hangs or goes stale under a running pod makes no call fail.
harms:
  - use: republish
    with: {minInterval: any}
    why: A publish is when the driver restores a dead FUSE mount, and it would be skipped.
