title: Amazon EFS
drivers: [efs.csi.aws.com]
# It needs no fuse: its mounts are the kernel's, and wait for the next pod's proxies. The driver does not support OnDelete.
source: {repository: kubernetes-sigs/aws-efs-csi-driver, version: v3.4.1, commit: 3fcc6bdd, files: [pkg/driver/node.go]}
both:
  - use: retry
    why: The driver answers ABORTED at its own cap on mounts, where that is turned on.
node:
  - use: health
    needsMounts: true
    why: A share that hangs or goes stale under a running pod makes no call fail.
  - use: republish
    why: The driver mounts again at each repeat. If that fails, kubelet must not forget the mount that is in use.
  - use: readonly
    observe: true
    why: The driver mounts a ReadOnlyMany volume writable unless the pod says readOnly.
harms:
  - what: a new key in the volume context, also from `podInfoOnMount`
    why: The driver refuses keys that it does not know, so every mount fails.
