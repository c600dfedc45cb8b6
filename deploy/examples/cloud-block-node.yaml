# The node side of a cloud disk driver: it stages a device, and binds it into pods.
version: 1
stateDir: /var/lib/csiward  # a host path, so that the journal outlives the pod
drivers:
  - listen: unix:///csi/csiward.sock   # point kubelet here
    instances: [unix:///csi/csi.sock]  # the driver's own socket
    seesMounts: true
    policies:
      # Formatting or checking a large disk takes longer than kubelet's 2 minutes.
      - use: deadline
        settings: {timeout: 30m}

      # A stage that mounts and then fails to resize must not pass for finished.
      - use: rollback

      # The device can appear a moment after the attach has returned.
      - use: retry
        match: {methods: [NodeStageVolume]}
        settings: {codes: [NotFound, Internal], message: "(?i)device.*not found", attempts: 5, backoff: 1s}

      # Never bind an empty staging directory: the pod would write to the node's disk.
      - use: mountcheck
        settings: {restage: true}

      # ReadOnlyMany disks are staged with ro, and so never formatted. Read the
      # traps in policies/readonly/README.md and the log, then remove the mode.
      - use: readonly
        mode: observe

      # Leave two slots for network cards and disks that Kubernetes does not know of.
      - use: attachlimit
        settings: {reserve: 2}
