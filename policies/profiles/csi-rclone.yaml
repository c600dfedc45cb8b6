title: csi-rclone
drivers: [csi-rclone]
fuse: true
source: {repository: wunderio/csi-rclone, version: v3.0.1, commit: 52bf6f3, files: [pkg/rclone/nodeserver.go]}
ran: It ran adopted, with rclone 1.73.
node:
  - use: retry
    why: A call that was cut off by a restart of the driver is sent again. None of its own errors passes by itself.
    settings: {codes: [Unavailable]}
  - use: mountcheck
    needsMounts: true
    why: The driver answers OK before rclone has mounted, and also when it never will. The pod would write to the node's disk.
    settings: {settle: 30s, restage: true, slow: report}
  - use: health
    needsMounts: true
    why: A FUSE daemon that dies under a running pod makes no call fail.
harms:
  - use: readonly
    without: {verify: "false"}
    why: The driver ignores readonly, so no pod would start on a ReadOnlyMany volume.
  - use: mountcheck
    with: {settle: 0s}
    why: The mount appears after the driver's OK, so every publish would fail.
  - use: deadline
    without: {timeout: any}
    why: An unpublish waits up to an hour for uploads, which is longer than the default timeout.
