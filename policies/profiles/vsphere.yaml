title: vSphere
drivers: [csi.vsphere.vmware.com]
source:
  repository: kubernetes-sigs/vsphere-csi-driver
  version: v3.7.3
  commit: 27ec91d0a
  files: [pkg/csi/service/node.go, pkg/csi/service/osutils/linux_os_utils.go, pkg/csi/service/vanilla/controller.go, pkg/common/cns-lib/volume/manager.go]
both:
  - use: retry
    why: ABORTED is the driver's lock on a volume, and passes when the other call ends.
node:
  - use: rollback
    needsMounts: true
    why: A publish binds and then remounts. If it stops in between, each repeat for a read-only pod fails on the writable bind.
  - use: mountcheck
    needsMounts: true
    why: While another pod has the disk mounted, a publish binds the staging path without checking that it is still a mount.
    settings: {restage: true, slow: report}
  - use: diskcheck
    needsMounts: true
    why: A volume that shows the node's own disk is a mistake. Two static PVs may name one disk on purpose.
    settings: {sharedDisk: report}
  - use: health
    needsMounts: true
    why: A disk that fails, or a file volume that hangs, under a running pod makes no call fail.
  - use: readonly
    observe: true
    why: The driver mounts a ReadOnlyMany file volume writable unless the pod says readOnly.
harms:
  - use: attachments
    why: Each repeated attach starts a task in vCenter. Outside a Tanzu guest cluster, the driver lists its attachments itself.
  - use: mountcheck
    with: {stage: mount}
    why: The stage of a file volume mounts nothing, on purpose.
