version: 1
stateDir: /var/lib/ward
httpEndpoint: ":9810"
bypass: true
drivers:
  - name: ebs.csi.aws.com
    listen: unix:///csi/csiward.sock
    instances: [unix:///csi/csi.sock, /csi/next-*.sock]
    seesMounts: true
    waitForDriver: 45s
    handover: sticky
    register:
      dir: /registration
      path: /var/lib/kubelet/plugins/ebs.csi.aws.com/csiward.sock
    kubernetes: {events: true, attachments: false, volumes: true}
    policies:
      - use: retry
        settings: {attempts: 4, codes: [Unavailable, not-found, 10]}
      - use: readonly
        mode: observe
      - use: rollback
        enforceOn: {nodes: ["canary-*"], percent: 5}
      - name: tenant-rules
        wasm: tenant.wasm
        sha256: "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08"
        match:
          methods: [NodePublishVolume]
          volumeIds: ["vol-*"]
          accessModes: [MULTI_NODE_READER_ONLY]
          fsTypes: [ext4]
          volumeContext: {csi.storage.k8s.io/pod.namespace: "team-*"}
          parameters: {type: [gp2, gp3]}
        onError: skip
        timeout: 100ms
        memory: 32Mi
        grants: [secrets, succeed, nodeId]
      - exec: /opt/backend-plugin
  - listen: /efs/csiward.sock
    instances: /efs/csi.sock
