title: Azure Disk
drivers: [disk.csi.azure.com]
source: {repository: kubernetes-sigs/azuredisk-csi-driver, version: v1.34.5, commit: d983d613b, files: [pkg/azuredisk/nodeserver.go]}
both:
  - use: retry
    why: ABORTED is the driver's lock on a volume, and passes when the other call ends.
node:
  - use: retry
    name: retry-dead-mount
    why: The driver unmounts a mount that it cannot read and fails that call. The next one mounts afresh.
    settings: {codes: [Internal], message: ^could not mount target}
  - use: rollback
    needsMounts: true
    why: A repeat trusts the mount that a crash left.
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
  - use: readonly
    observe: true
    why: The driver mounts a ReadOnlyMany volume writable unless the pod says readOnly.
harms:
  - use: attachments
    why: A repeated attach can update the machine, or detach the disk from another.
  - use: limits
    with: {perNode: any}
    why: The driver batches a node's attaches into one update of the machine, and the limit would split the batch.
