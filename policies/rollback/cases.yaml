# csiward policy test rollback cases.yaml
call: NodePublishVolume
cases:
  - name: undoes the mount that a failed first publish left
    answers: [{code: Internal, leaves: mounted}]
    expect: {requests: [unchanged, NodeUnpublishVolume], code: Internal}

  - name: undoes a stage too
    call: NodeStageVolume
    answers: [{code: Internal, leaves: mounted}]
    expect: {requests: [unchanged, NodeUnstageVolume], code: Internal}

  - name: has the caller clean up when the undo fails
    answers:
      - {code: Internal, leaves: mounted}
      - {to: NodeUnpublishVolume, code: Internal, message: target is busy}
    expect: {requests: [unchanged, NodeUnpublishVolume], code: Unavailable, message: target is busy}

  - name: never undoes a mount that is in use
    facts: {history: repeat}
    answers: [Internal]
    expect: {requests: [unchanged], code: Unavailable}

  - name: never undoes what nothing accounts for
    facts: {history: unknown}
    answers: [{code: Internal, leaves: mounted}]
    expect: {requests: [unchanged], code: Unavailable}

  - name: keeps the code of a publish that left nothing
    answers: [Internal]
    expect: {requests: [unchanged], code: Internal}

  - name: clears what a dead instance left before the next attempt
    facts:
      lastAttempt: {delivery: died, leaves: mounted}
    expect: {requests: [NodeUnpublishVolume, unchanged], code: OK}

  - name: leaves alone a call that may still be running
    facts:
      lastAttempt: {delivery: lost, leaves: mounted}
    answers: [Aborted]
    expect: {requests: [unchanged], code: Aborted}

  - name: says from the third undo that it holds the pod
    calls:
      - answers: &chmod [{code: Internal, message: chmod failed, leaves: mounted}]
        times: 2
        expect: {code: Internal}
      - answers: *chmod
        expect: {code: Internal, message: rollback is what holds the pod}

  - name: leaves the mount of an excepted error, also at the next call
    settings: {except: {message: chmod}}
    calls:
      - answers: *chmod
        expect: {requests: [unchanged], code: Internal}
      - expect: {requests: [unchanged], code: OK}

  - name: only changes the code without seesMounts
    seesMounts: false
    answers: [{code: Internal, leaves: mounted}]
    expect: {requests: [unchanged], code: Unavailable}
