# The node side of an NFS or SMB driver: nothing to attach, and a server that can go away.
version: 1
stateDir: /var/lib/csiward  # a host path, so that the journal outlives the pod
drivers:
  - listen: unix:///csi/csiward.sock   # point kubelet here
    instances: [unix:///csi/csi.sock]  # the driver's own socket
    seesMounts: true
    policies:
      - profile: auto

      # Calls hang while the server is away. Keep one at the driver, not one per repeat.
      - use: deadline
        settings: {timeout: 10m}
