title: OpenEBS LVM LocalPV
drivers: [local.csi.openebs.io]
source: {repository: openebs/lvm-localpv, version: v1.5.0, commit: d8b2b9a, files: [pkg/lvm/mount.go, pkg/lvm/volume.go, pkg/driver/controller.go]}
both:
  - use: retry
    why: A call that was cut off by a restart of the driver is sent again. ABORTED is not, since it is a create that has failed or waited in vain.
    settings: {codes: [Unavailable]}
node:
  - use: diskcheck
    needsMounts: true
    why: A volume that shows the node's own disk is a mistake. Two static PVs may name one disk on purpose.
    settings: {sharedDisk: report}
  - use: health
    needsMounts: true
    why: A filesystem that fails or turns read-only under a running pod makes no call fail.
