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

      # Replaces the profile's rollback. After a failed resize the volume works at its
      # old size, and undoing the stage each time would keep the pod from starting.
      - use: rollback
        settings:
          except: {codes: [Internal], message: "(?i)resiz"}

      # The device can appear a moment after the attach has returned. With a name
      # of its own, this runs beside the profile's retry.
      - name: retry-late-device
        use: retry
        match: {methods: [NodeStageVolume]}
        settings: {codes: [NotFound, Internal], message: "(?i)device.*not found", attempts: 5, backoff: 1s}

      # No pod gets the bind of an empty staging directory, and so writes to the node's disk.
      - use: mountcheck
        settings: {restage: true}
