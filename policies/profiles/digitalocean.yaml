title: DigitalOcean
drivers: [dobs.csi.digitalocean.com]
# It needs no attachments: the driver lists each volume's nodes, so the attacher repairs by itself.
source: {repository: digitalocean/csi-digitalocean, version: v4.16.0, commit: a6e6a6c7, files: [driver/controller.go, driver/node.go]}
node:
  - use: retry
    why: A call that was cut off by a restart of the driver is sent again. None of a node's own errors passes by itself.
    settings: {codes: [Unavailable]}
  - use: rollback
    needsMounts: true
    why: A stage that mounts and then fails to grow the filesystem would leak its mount if the pod is deleted.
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
harms:
  - use: retry
    onControllers: true
    why: ABORTED means that the Droplet is busy with another volume, which outlasts the retries, and each attach costs 3 API requests or more.
