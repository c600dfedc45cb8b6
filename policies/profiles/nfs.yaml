title: NFS
drivers: [nfs.csi.k8s.io]
source: {repository: kubernetes-csi/csi-driver-nfs, version: v4.13.4, commit: d3b27c00, files: [pkg/nfs/nodeserver.go]}
both:
  - use: retry
    why: ABORTED is the driver's lock on a volume, and passes when the other call ends.
node:
  - use: mountcheck
    needsMounts: true
    why: The driver trusts any mount at the target, also a stale one.
    settings: {restage: true, slow: report}
  - use: health
    needsMounts: true
    why: A share that hangs or goes stale under a running pod makes no call fail.
  - use: republish
    why: A repeat that fails must not make kubelet forget a mount that is in use.
  - use: readonly
    observe: true
    why: The driver mounts a ReadOnlyMany volume writable unless the pod says readOnly.
