title: TopoLVM
drivers: [topolvm.io, topolvm.cybozu.com]
source: {repository: topolvm/topolvm, version: v0.41.0, commit: 4e49dc93, files: [internal/driver/node.go]}
both:
  - use: retry
    why: A call that was cut off by a restart of the driver is sent again. None of its own errors passes by itself.
    settings: {codes: [Unavailable]}
node:
  - use: rollback
    needsMounts: true
    why: A publish that mounts and then fails would keep a deleted pod Terminating. A failed chmod is left alone, since the repeat skips it.
    settings:
      except: {codes: [Internal], message: chmod 2777 failed}
  - use: diskcheck
    needsMounts: true
    why: A volume that shows the node's own disk is a mistake. Two static PVs may name one disk on purpose.
    settings: {sharedDisk: report}
  - use: health
    needsMounts: true
    why: A filesystem that fails or turns read-only under a running pod makes no call fail.
harms:
  - use: readonly
    with: {force: "true"}
    why: The driver's chmod fails on each mount that is made read-only.
