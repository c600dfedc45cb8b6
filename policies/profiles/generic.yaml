title: Any other driver
both:
  - use: retry
    why: UNAVAILABLE and ABORTED mean "try again", and the caller's own back-off grows to two minutes.
node:
  - use: rollback
    needsMounts: true
    why: Many drivers take the mount that a failed call left for finished work.
  - use: republish
    why: A repeat that fails must not make kubelet forget a mount that is in use.
  - use: readonly
    observe: true
    why: Many drivers mount a ReadOnlyMany volume writable unless the pod says readOnly.
passingErrors:
  - {method: NodePublishVolume, code: Unavailable, message: the backend is busy}
lastingErrors:
  - {method: NodePublishVolume, code: Internal, message: mount failed}
