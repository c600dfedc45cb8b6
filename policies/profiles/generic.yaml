title: Any other driver
both:
  - use: retry
    why: UNAVAILABLE and ABORTED mean "try again", and the caller's own back-off grows to two minutes.
  - use: hold
    everywhere: true
    why: One volume that kills the driver, as by running it out of memory, would take it from all the others at each repeat.
    settings: {for: 15m}
node:
  - use: rollback
    needsMounts: true
    why: Many drivers take the mount that a failed call left for finished work.
  - use: mountcheck
    everywhere: true
    needsMounts: true
    why: Many drivers bind the staging path without checking that it is still a live mount, and the pod writes to the node's disk.
    settings: {expect: any, restage: true, probe: 1s, slow: report}
  - use: republish
    everywhere: true
    why: A repeat that fails must not make kubelet forget a mount that is in use.
  - use: readonly
    observe: true
    why: Many drivers mount a ReadOnlyMany volume writable unless the pod says readOnly.
  - use: readonly
    name: readonly-fallback
    everywhere: true
    needsMounts: true
    why: A reader's disk may be attached read-only, and many drivers still try to mount it writable.
    settings: {when: failed, verify: false}
