title: Amazon EBS
drivers: [ebs.csi.aws.com]
source: {repository: kubernetes-sigs/aws-ebs-csi-driver, version: v1.64.0, commit: 6689789f, files: [pkg/driver/node.go, pkg/driver/controller.go, pkg/cloud/cloud.go]}
both:
  - use: retry
    why: ABORTED is the driver's lock on a volume, and passes when the other call ends.
node:
  - use: retry
    name: retry-late-device
    why: The device can appear a moment after the attach has returned.
    settings: {codes: [NotFound], message: no device path for device, attempts: 5, backoff: 1s}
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
  - use: confirm
    needsMounts: true
    why: An expansion grows the filesystem to the size that the node sees, and does not compare that with the size asked for.
  - use: health
    needsMounts: true
    why: A filesystem that fails or turns read-only under a running pod makes no call fail.
controller:
  - use: attachments
    why: The driver cannot list its attachments, so nothing repairs a disk that was detached by hand. A repeat is two batched reads, and takes no disk from another machine.
    settings: {needsCluster: true}
harms:
  - use: deadline
    onControllers: true
    why: The driver polls an attach or detach ever more slowly, and only the caller's timeout starts that afresh. A slow detach would be noticed minutes later.
  - use: diskcheck
    with: {deviceKey: any}
    why: The attach names a path such as /dev/xvdaa, which an NVMe disk does not have, so each first mount would wait in vain.
  - use: limits
    with: {perNode: any}
    why: One detach may take over 10 minutes, and the node's attaches would wait behind it.
