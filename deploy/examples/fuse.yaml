# The node side of a FUSE driver: each mount lives only as long as its daemon.
version: 1
stateDir: /var/lib/csiward  # a host path, so that the journal outlives the pod
drivers:
  - listen: unix:///csi/csiward.sock   # point kubelet here
    instances: ["unix:///csi/driver-*.sock"]  # old and new driver run side by side in an upgrade
    handover: sticky                   # a volume stays with the instance that runs its daemon
    seesMounts: true
    policies:
      # Each mount starts a daemon, and a burst of them exhausts the driver's memory.
      - use: limits
        settings: {concurrency: 4}

      # A first mount may have a cache to fill.
      - use: deadline
        settings: {timeout: 10m}

      # A daemon that fails while it starts leaves a dead mount behind.
      - use: rollback

      - use: retry

      # A new pod is refused a dead or hung mount. Running pods need a restart.
      - use: mountcheck
        settings: {restage: true}

      # The driver fails an unpublish when the mount is already gone. The broker
      # answers OK only if the mount table agrees.
      - use: errors
        settings:
          rules:
            - {methods: [NodeUnpublishVolume], message: "not mounted", to: OK}
