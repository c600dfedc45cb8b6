title: Longhorn
drivers: [driver.longhorn.io]
source: {repository: longhorn/longhorn-manager, version: v1.12.1, commit: 832023824, files: [csi/node_server.go, csi/util.go]}
both:
  - use: retry
    why: The driver answers ABORTED while a volume or its share is getting ready.
node:
  - use: retry
    name: retry-not-attached
    why: The driver answers INVALID_ARGUMENT until its own record shows the attach.
    settings: {codes: [InvalidArgument], message: hasn't been attached yet, attempts: 5, backoff: 1s}
  - use: diskcheck
    needsMounts: true
    why: A volume that shows the node's own disk is a mistake. Two static PVs may name one disk on purpose.
    settings: {sharedDisk: report}
harms:
  - use: health
    with: {evict: "true"}
    why: Longhorn restarts the pods of a sick volume by itself, and the two would each restart them.
  - use: republish
    with: {minInterval: any}
    why: A publish is when the driver repairs a dead stage, and it would be skipped.
