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

  - name: refuses to publish from a stage that does not answer
    facts: {staging: hung}
    expect: {requests: [], code: FailedPrecondition, message: does not answer}

  - name: refuses to publish from a stage that is gone
    facts: {staging: empty}
    expect: {requests: [], code: FailedPrecondition}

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
