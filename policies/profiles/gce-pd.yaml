title: Google Persistent Disk
drivers: [pd.csi.storage.gke.io]
source: {repository: kubernetes-sigs/gcp-compute-persistent-disk-csi-driver, version: v1.26.4, commit: 6e7ea1c1, files: [pkg/gce-pd-csi-driver/node.go, pkg/gce-pd-csi-driver/controller.go]}
node:
  - use: retry
    why: ABORTED is the driver's lock on a volume. Controllers are left alone, since the driver has a back-off of its own there.
  - use: retry
    name: retry-late-device
    why: The device can appear a moment after the attach has returned.
    settings: {codes: [Internal], message: Error when getting device path, attempts: 5, backoff: 1s}
  - use: rollback
    needsMounts: true
    why: A stage mounts and then grows the filesystem. If that fails, the repeat finds the mount and answers OK without growing it.
  - use: mountcheck
    needsMounts: true
    why: A publish binds the staging path without checking that it is still a mount.
    settings: {restage: true, slow: report}
  - use: diskcheck
    needsMounts: true
    why: A volume that shows the node's own disk is a mistake. Two static PVs may name one disk on purpose.
    settings: {sharedDisk: report}
  - use: health
    needsMounts: true
    why: A filesystem that fails or turns read-only under a running pod makes no call fail.
