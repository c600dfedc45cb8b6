title: Azure Disk
drivers: [disk.csi.azure.com]
source: {repository: kubernetes-sigs/azuredisk-csi-driver, version: v1.34.5, commit: fb4981e37, files: [pkg/azuredisk/nodeserver.go, pkg/azuredisk/controllerserver.go]}
node:
  - use: retry
    why: ABORTED is the driver's lock on a volume. UNAVAILABLE from an expansion is a disk whose new size the node does not see yet.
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
  - use: readonly
    observe: true
    why: The driver mounts a ReadOnlyMany volume writable unless the pod says readOnly.
harms:
  - use: attachments
    why: A repeated attach updates a machine whose state is Failed, and detaches the disk from another machine that has it.
  - use: retry
    onControllers: true
    why: A create answers ABORTED when Azure throttles it, so each retry would add to the throttling.
  - use: limits
    with: {perNode: any}
    why: The driver batches a node's attaches into one update of the machine, and the limit would split the batch.
