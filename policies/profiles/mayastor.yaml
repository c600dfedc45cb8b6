title: OpenEBS Mayastor
drivers: [io.openebs.csi-mayastor]
source:
  repository: openebs/mayastor-control-plane
  version: v2.7.1
  commit: bebdf8a1
  files: [control-plane/csi-driver/src/bin/controller/controller.rs, control-plane/csi-driver/src/bin/node/node.rs, control-plane/csi-driver/src/bin/node/filesystem_vol.rs]
node:
  - use: retry
    why: >-
      ABORTED is the driver's lock on a volume, which even a stats call takes. UNAVAILABLE from a stage is a device that is late.
      Controllers are left alone, since there ABORTED is also the driver's cap on creates.
  - use: rollback
    needsMounts: true
    why: A stage that connects the device and then fails to set it up would leak the connection if the pod is deleted.
  - use: mountcheck
    needsMounts: true
    why: A publish fails for good once its stage is lost.
    settings: {restage: true, slow: report}
  - use: diskcheck
    needsMounts: true
    why: A volume that shows the node's own disk is a mistake. Two static PVs may name one disk on purpose.
    settings: {sharedDisk: report}
  - use: health
    needsMounts: true
    why: A filesystem that fails or turns read-only under a running pod makes no call fail.
controller:
  - use: attachments
    why: >-
      The driver lists volumes without their nodes, so nothing repairs a volume that was unpublished behind the cluster's back.
      A repeat is one read from the control plane, and takes no volume from another node.
    settings: {needsCluster: true}
