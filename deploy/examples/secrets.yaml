# A secrets or certificate driver: it mounts a tmpfs, fills it, and refreshes it on each republish.
version: 1
stateDir: /var/lib/csiward  # a host path, so that the journal outlives the pod
drivers:
  - listen: unix:///csi/csiward.sock   # point kubelet here
    instances: [unix:///csi/csi.sock]  # the driver's own socket
    seesMounts: true
    policies:
      # A tmpfs that could not be filled is unmounted, so that no pod starts on it.
      - use: rollback

      - use: retry

      # Ask the vault every 5 minutes instead of every minute, and ride out an
      # outage until the contents are 30 minutes old. A rotated secret arrives
      # that much later; a new token goes through at once.
      - use: republish
        settings: {minInterval: 5m, onFailure: succeed, maxStale: 30m}

      # A node full of starting pods must not flood the vault.
      - use: limits
        settings: {concurrency: 8, perSecond: 10}

      # Secrets belong on the tmpfs, never on the node's disk. For a driver that
      # binds a host directory, such as an agent's socket, set expect: mount.
      - use: mountcheck
