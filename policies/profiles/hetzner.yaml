title: Hetzner Cloud
drivers: [csi.hetzner.cloud]
source: {repository: hetznercloud/csi-driver, version: v2.22.1, commit: 3186e78, files: [internal/driver/controller.go, internal/driver/node.go, internal/volsrv/volume.go, internal/volumes/mount.go]}
node:
  - use: retry
    why: A call that was cut off by a restart of the driver is sent again. None of a node's own errors passes within a second.
    settings: {codes: [Unavailable]}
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
    why: >-
      The driver lists volumes without their servers, so nothing repairs a lost attachment. A repeat only reads, and takes no volume from another server.
      It costs 3 of the project's 3,600 requests an hour, so repeats are rare and few.
    settings: {needsCluster: true, reassertEvery: 6h, perListing: 2}
harms:
  - use: retry
    onControllers: true
    why: UNAVAILABLE means that the server is locked, which outlasts the retries, and each costs 3 requests of the quota.
