title: SMB
drivers: [smb.csi.k8s.io]
source: {repository: kubernetes-csi/csi-driver-smb, version: v1.20.3, commit: 95c696805, files: [pkg/smb/nodeserver.go]}
both:
  - use: retry
    why: A call that was cut off by a restart of the driver is sent again. ABORTED is not, since it lasts as long as a hung mount.
    settings: {codes: [Unavailable]}
node:
  - use: retry
    name: retry-dead-mount
    why: The driver unmounts a mount that it cannot read and fails that call. The next one mounts afresh.
    settings: {codes: [Internal], message: ^Could not mount target}
  - use: mountcheck
    needsMounts: true
    why: A publish binds the staging path without checking that it is still a mount.
    settings: {restage: true, slow: report}
  - use: health
    needsMounts: true
    why: A share that hangs or goes stale under a running pod makes no call fail.
  - use: republish
    why: A repeat that fails must not make kubelet forget a mount that is in use.
  - use: readonly
    observe: true
    why: The driver makes only the bind of a ReadOnlyMany volume read-only, which does not reach the pod.
harms:
  - use: retry
    with: {codes: Internal}
    without: {message: any}
    why: A wrong password is INTERNAL too, and more attempts can lock the account.
  - use: readonly
    with: {when: failed}
    why: A wrong password reads like a read-only share, and more attempts can lock the account.
