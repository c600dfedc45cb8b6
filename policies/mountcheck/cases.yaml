# csiward policy test mountcheck cases.yaml
call: NodePublishVolume
cases:
  - name: accepts a sound publish
    expect: {requests: [unchanged], decisions: [], code: OK}

  - name: fails an OK that mounted nothing
    answers: [{leaves: empty}]
    expect: {requests: [unchanged, NodeUnpublishVolume], code: FailedPrecondition, message: is not a mount}

  - name: fails a mount on the node's own disk
    answers: [{leaves: {device: "8:1"}}]
    expect: {code: FailedPrecondition, message: own filesystem}

  - name: says so where it cannot look
    facts: {target: unseen}
    expect: {decisions: [report], code: OK}

  - name: lets the driver have its say on a stage that does not answer
    facts: {staging: hung}
    expect: {requests: [unchanged], code: OK}

  - name: fails a mount that does not answer, but only three times, since it may only be slow
    calls:
      - answers: [{leaves: hung}]
        expect: {requests: [unchanged, NodeUnpublishVolume], code: FailedPrecondition, message: does not answer}
      - answers: [{leaves: hung}]
        expect: {code: FailedPrecondition}
      - answers: [{leaves: hung}]
        expect: {code: FailedPrecondition}
      - answers: [{leaves: hung}]
        expect: {requests: [unchanged], code: OK}

  - name: fails a bind of a stage that is gone
    facts: {staging: empty}
    expect: {requests: [unchanged, NodeUnpublishVolume], code: FailedPrecondition, message: is gone}

  - name: accepts a mount that comes just after the OK
    answers: [{leaves: {after: 2s}}]
    expect: {requests: [unchanged], decisions: [], code: OK}

  - name: judges a mount that comes later still at the next call
    calls:
      - answers: [{leaves: {after: 8s}}, {to: NodeUnpublishVolume, leaves: empty}]
        expect: {refused: [G3], code: Unavailable, message: raise settle}
      - expect: {requests: [unchanged], code: OK}

  - name: only reports a FUSE mount whose daemon has not started
    answers: [{leaves: {state: hung, fsType: fuse}}]
    expect: {decisions: [report], code: OK}

  - name: accepts a device node for raw block
    request: {accessType: block}
    answers: [{leaves: deviceNode}]
    expect: {decisions: [], code: OK}

  - name: refuses a writer a filesystem that has turned read-only
    answers: [{leaves: {superOptions: [ro]}}]
    expect: {code: FailedPrecondition, message: has turned read-only}

  - name: accepts a read-only image
    answers: [{leaves: {device: "7:0", fsType: squashfs, superOptions: [ro]}}]
    expect: {decisions: [], code: OK}

  - name: repeats a dead stage first
    settings: {restage: true}
    facts: {staging: dead}
    answers: [{to: NodeStageVolume, leaves: mounted}]
    expect: {requests: [NodeStageVolume, unchanged], code: OK}

  - name: never repeats a stage that holds a block device, and says so
    settings: {restage: true}
    facts: {staging: {state: dead, fsType: fuseblk, device: "8:16"}}
    expect: {requests: [unchanged, NodeUnpublishVolume], code: FailedPrecondition, message: holds a block device}

  - name: publishes after a failed restage, and gives its error
    settings: {restage: true}
    facts: {staging: empty}
    answers: [{to: NodeStageVolume, code: Internal, message: no such bucket}]
    expect: {requests: [NodeStageVolume, unchanged, NodeUnpublishVolume], message: no such bucket}

  - name: fails a stage that mounted nothing
    call: NodeStageVolume
    settings: {stage: mount}
    answers: [{leaves: empty}]
    expect: {refused: [G3], code: Unavailable, message: "stage: any"}

  - name: cannot miss a stage that it has no record of
    facts: {staging: empty, staged: false}
    expect: {requests: [unchanged]}

  - name: can repeat that stage first
    settings: {restage: true}
    facts: {staging: empty}
    expect: {requests: [NodeStageVolume, unchanged], code: OK}

  - name: fails an unpublish that left its mount
    call: NodeUnpublishVolume
    answers: [{leaves: mounted}]
    expect: {code: Unavailable, message: still mounted}

  - name: holds back an unstage under a live publish
    call: NodeUnstageVolume
    facts: {livePublishes: [/pods/pod-2/vol-1]}
    expect: {requests: [], code: Unavailable, message: /pods/pod-2/vol-1}

  - name: lets a clean unstage through
    call: NodeUnstageVolume
    expect: {requests: [unchanged], code: OK}

  - name: needs seesMounts
    seesMounts: false
    expect: {invalid: seesMounts}
