# The node side of an NFS or SMB driver: nothing to attach, and a server that can go away.
version: 1
stateDir: /var/lib/csiward  # a host path, so that the journal outlives the pod
drivers:
  - listen: unix:///csi/csiward.sock   # point kubelet here
    instances: [unix:///csi/csi.sock]  # the driver's own socket
    seesMounts: true
    policies:
      # Calls hang while the server is away. Keep one at the driver, not one per repeat.
      - use: deadline
        settings: {timeout: 10m}

      # Bound the mount helpers that run at once. One slot stays free for unmounting.
      - use: limits
        settings: {concurrency: 16}

      - use: rollback

      # The driver passes mount's passing errors on as INTERNAL.
      - use: retry
        settings: {codes: [Internal], message: "(?i)connection (refused|reset)", backoff: 1s}

      # After a kubelet restart, a failed repeat must not make it forget a live mount.
      - use: republish

      # No pod starts on a stale mount or on the bare directory.
      - use: mountcheck

      # Mounts ReadOnlyMany shares read-only. A PV that lists ReadOnlyMany before
      # ReadWriteMany would lose its writers: check the log, then remove the mode.
      - use: readonly
        mode: observe
