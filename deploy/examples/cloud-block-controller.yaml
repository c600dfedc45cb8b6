# The controller side of a cloud disk driver: it creates and attaches disks through an API.
version: 1
stateDir: /var/lib/csiward  # an emptyDir will do
drivers:
  - listen: unix:///csi/csiward.sock   # point the sidecars here
    instances: [unix:///csi/csi.sock]  # the driver's own socket; livenessprobe stays on it
    policies:
      - profile: auto

      # The provisioner waits 10 seconds. Let the cloud finish. Attaches are left alone,
      # since some drivers poll ever more slowly until their caller's timeout.
      - use: deadline
        match: {methods: [CreateVolume, CreateSnapshot]}
        settings: {timeout: 20m}

      # Keep to the API's rate, and rest when it throttles. There is no cap on calls
      # at once: one detach can take 10 minutes, and attaches would wait behind it.
      - use: limits
        settings:
          perSecond: 5
          cooldown: {message: "(?i)rate limit|throttl", for: 20s}

      - use: errors
        settings:
          rules:
            # A full node, so that the pod can be placed elsewhere.
            - {methods: [ControllerPublishVolume], codes: [Internal], message: "attachment limit", to: ResourceExhausted}
            # The disk may still appear, and after a final code it could leak.
            - {methods: [CreateVolume], message: "timed out waiting", to: Unavailable}

      # A deleted machine holds no disks. The text must mean that and nothing else.
      - use: nodeid
        settings:
          gone: {codes: [NotFound], message: 'instance \S+ does not exist'}
