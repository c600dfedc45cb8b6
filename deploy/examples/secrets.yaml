# A secrets or certificate driver: it mounts a tmpfs, fills it, and refreshes it on each republish.
version: 1
stateDir: /var/lib/csiward  # a host path, so that the journal outlives the pod
drivers:
  - listen: unix:///csi/csiward.sock   # point kubelet here
    instances: [unix:///csi/csi.sock]  # the driver's own socket
    seesMounts: true
    policies:
      - profile: auto

      # Replaces the profile's republish. Ask the vault every 5 minutes instead of every
      # minute, and ride out an outage until the contents are 30 minutes old. A rotated
      # secret arrives that much later; a new token goes through at once.
      - use: republish
        settings: {minInterval: 5m, onFailure: succeed, maxStale: 30m}

      # A node full of starting pods must not flood the vault.
      - use: limits
        settings: {perSecond: 10}

      # No pod starts on the bare directory. Any mount will do, since some of these
      # drivers bind a host directory, such as an agent's socket.
      - use: mountcheck
        settings: {expect: mount}
