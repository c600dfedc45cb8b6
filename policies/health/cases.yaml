# csiward policy test health cases.yaml
call: NodePublishVolume
cases:
  - name: says nothing of a mount that stays well
    watch: [mounted, mounted]
    expect: {requests: [unchanged], decisions: [], code: OK}

  - name: reports a dead mount once, and again when it is well
    watch: [dead, dead, mounted]
    expect: {decisions: [report, report], reason: well again}

  - name: says that a dead mount's pod needs a restart
    watch: [dead]
    expect: {decisions: [report], reason: answers ENOTCONN}

  - name: reports an ext4 that has turned read-only
    watch: [{superOptions: [emergency_ro]}]
    expect: {decisions: [report], reason: ext4 filesystem (device 8:16) has turned read-only}

  - name: takes a read-only image for what it is
    answers: [{leaves: {device: "7:3", superOptions: [ro]}}]
    watch: [{device: "7:3", superOptions: [ro]}]
    expect: {decisions: []}

  - name: reports an XFS that has shut down
    watch: [{state: stale, fsType: xfs}]
    expect: {decisions: [report], reason: has shut down}

  - name: takes a plain directory for what it is
    answers: [{leaves: filled}]
    watch: [filled]
    expect: {decisions: []}

  - name: takes a target that has been removed for a teardown
    watch: [absent]
    expect: {decisions: []}

  - name: wants the pod of a dead mount evicted
    settings: {evict: true, after: 1m}
    watch: [dead]
    expect: {decisions: [evict], reason: lasts for 1m0s}

  - name: only reports a mount that hangs, fails or is gone
    settings: {evict: true}
    watch: [hung, stale, empty]
    expect: {decisions: [report, report, report], reason: nothing is mounted}

  - name: repeats a dead stage for a replacement
    settings: {evict: true}
    facts: {staging: dead}
    expect: {requests: [NodeStageVolume, unchanged], decisions: [restage], code: OK}

  - name: repeats a stage that is gone
    settings: {evict: true}
    facts: {staging: empty}
    expect: {requests: [NodeStageVolume, unchanged], decisions: [restage], code: OK}

  - name: keeps a pod off a stage that stays gone
    settings: {evict: true}
    facts: {staging: empty}
    answers: [{to: NodeStageVolume, code: Internal}, {}]
    expect: {requests: [NodeStageVolume, unchanged, NodeUnpublishVolume], decisions: [restage, fail], code: FailedPrecondition}

  - name: leaves a dead stage alone without evict
    facts: {staging: dead}
    expect: {requests: [unchanged], decisions: []}

  - name: adds the capabilities that it answers for
    call: NodeGetCapabilities
    settings: {stats: true}
    expect: {reply: {capabilities: [GET_VOLUME_HEALTH, GET_VOLUME_STATS]}}

  - name: answers for the health of a dead mount
    call: NodeGetVolumeHealth
    facts: {target: dead}
    expect:
      requests: []
      reply:
        volumeHealth:
          volumeId: vol-1
          healthStatuses:
            - status: INACCESSIBLE
              reason: MountDead
              message: its fuse mount answers ENOTCONN (transport endpoint is not connected), so its daemon or server has let go of it

  - name: answers for the stage where the pod got no mount
    call: NodeGetVolumeHealth
    request: {stagingTargetPath: /staging/vol-1}
    facts: {target: absent, staging: {superOptions: [shutdown]}}
    expect:
      reply:
        volumeHealth:
          volumeId: vol-1
          healthStatuses:
            - {status: INACCESSIBLE, reason: VolumeFailed, message: "its ext4 filesystem (device 8:16) has shut down; the kernel's log says why"}

  - name: does not call a volume well that it finds nowhere
    call: NodeGetVolumeHealth
    request: {stagingTargetPath: /staging/vol-1}
    facts: {target: absent, staging: absent}
    expect: {requests: [], code: NotFound}

  - name: lets a driver that can answer do so
    call: NodeGetVolumeHealth
    driver: {nodeCapabilities: [GET_VOLUME_HEALTH]}
    facts: {target: dead}
    expect: {requests: [unchanged], decisions: []}

  - name: gives usage figures
    call: NodeGetVolumeStats
    settings: {stats: true}
    facts: {target: mounted}
    expect:
      requests: []
      reply:
        usage:
          - {unit: BYTES, total: 1000, used: 600, available: 300}
          - {unit: INODES, total: 100, used: 10, available: 90}

  - name: needs mounts
    seesMounts: false
    expect: {invalid: seesMounts}
