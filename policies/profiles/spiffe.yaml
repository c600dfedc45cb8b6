title: SPIFFE
drivers: [csi.spiffe.io]
source: {repository: spiffe/spiffe-csi, version: v0.2.12, commit: dc1271e, files: [pkg/driver/driver.go]}
ran: v0.2.13 ran, with a plain directory in place of an agent.
node:
  - use: retry
    why: A call that was cut off by a restart of the driver is sent again. None of its own errors passes by itself.
    settings: {codes: [Unavailable]}
  - use: mountcheck
    needsMounts: true
    why: A bind that stays in the driver's namespace would give the pod no socket. The volume is a directory of the node, on purpose.
    settings: {expect: mount, restage: true, slow: report}
harms:
  - use: mountcheck
    without: {expect: mount}
    why: The volume is a directory of the node, so a publish can fail for being on the node's own filesystem.
  - what: a new mount flag
    why: The driver refuses any, so every mount fails.
