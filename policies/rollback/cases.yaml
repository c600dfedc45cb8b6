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

  - name: but not once another call may have finished it
    facts:
      lastAttempt: {delivery: died, leaves: mounted}
      passedBy: true
    expect: {requests: [unchanged], code: OK}

  - name: nor once three calls have been held for it
    facts:
      lastAttempt: {delivery: died, leaves: mounted}
      suspected: {calls: 3}
    expect: {requests: [unchanged], code: OK}

  - name: leaves alone a call that may still be running
    facts:
      lastAttempt: {delivery: lost, leaves: mounted}
    answers: [Aborted]
    expect: {requests: [unchanged], code: Aborted}

  - name: lets a disk's mount stay after three calls, and the pod starts on it
    calls:
      - answers: &chmod [{code: Internal, message: chmod failed, leaves: mounted}]
        times: 3
        expect: {requests: [unchanged, NodeUnpublishVolume], code: Internal}
      - answers: *chmod
        expect: {requests: [unchanged], code: Unavailable}
      - expect: {requests: [unchanged], code: OK}

  - name: or after a minute
    calls:
      - answers: *chmod
        expect: {requests: [unchanged, NodeUnpublishVolume]}
      - after: 1m
        answers: *chmod
        expect: {requests: [unchanged]}

  - name: never starts a pod on a tmpfs that was not filled
    calls:
      - answers: [{code: Internal, leaves: {fsType: tmpfs}}]
        times: 10
        every: 1m
        expect: {requests: [unchanged, NodeUnpublishVolume], code: Internal}

  - name: nor on any mount of a driver that fills its volumes
    settings: {fills: true}
    calls:
      - answers: *chmod
        times: 10
        expect: {requests: [unchanged, NodeUnpublishVolume], code: Internal}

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
