# The node side of a cloud disk driver: it stages a device, and binds it into pods.
version: 1
stateDir: /var/lib/csiward  # a host path, so that the journal outlives the pod
drivers:
  - listen: unix:///csi/csiward.sock   # point kubelet here
    instances: [unix:///csi/csi.sock]  # the driver's own socket
    seesMounts: true
    policies:
      - profile: auto

      # Formatting or checking a large disk takes longer than kubelet's 2 minutes.
      - use: deadline
        settings: {timeout: 30m}

      # The device can appear a moment after the attach has returned. With a name
      # of its own, this runs beside the profile's retry.
      - name: retry-missing-device
        use: retry
        match: {methods: [NodeStageVolume]}
        settings: {codes: [NotFound, Internal], message: "(?i)device.*not found", attempts: 5, backoff: 1s}
