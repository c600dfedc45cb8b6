title: JuiceFS
drivers: [csi.juicefs.com]
fuse: true
source: {repository: juicedata/juicefs-csi-driver, version: v0.32.4, commit: 5e5a4b3b, files: [pkg/driver/node.go, pkg/juicefs/juicefs.go]}
both:
  - use: retry
    why: ABORTED is the driver's lock on a target, and passes when the other call ends.
node:
  - use: mountcheck
    needsMounts: true
    why: The driver answers OK with no bind when the bind fails with "mount point does not exist".
    settings: {restage: true, slow: report}
  - use: health
    needsMounts: true
    why: A FUSE daemon that dies under a running pod makes no call fail.
harms:
  - use: health
    with: {evict: "true"}
    why: The driver restores its own mounts under running pods, which an eviction would cut short.
