# The node side of a FUSE driver: each mount lives only as long as its daemon.
version: 1
stateDir: /var/lib/csiward  # a host path, so that the journal outlives the pod
drivers:
  - listen: unix:///csi/csiward.sock   # point kubelet here
    instances: ["unix:///csi/driver-*.sock"]  # old and new driver run side by side in an upgrade
    handover: sticky                   # a volume stays with the instance that runs its daemon
    seesMounts: true
    policies:
      - profile: auto

      # A first mount may have a cache to fill. An unmount is left alone, since it
      # may wait longer for uploads.
      - use: deadline
        match: {methods: [NodeStageVolume, NodePublishVolume]}
        settings: {timeout: 10m}

      # No new pod gets a dead mount, or the bare directory. Some drivers answer OK
      # before their daemon has mounted, so the mount gets 30 seconds to appear.
      # Leave this out if the daemon runs in the pod, as Cloud Storage FUSE does.
      - use: mountcheck
        settings: {restage: true, settle: 30s}

      # The driver fails an unpublish when the mount is already gone. The broker
      # answers OK only if the mount table agrees.
      - use: errors
        settings:
          rules:
            - {methods: [NodeUnpublishVolume], message: "not mounted", to: OK}
