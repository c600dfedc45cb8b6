# csiward policy test readonly cases.yaml
call: NodePublishVolume
cases:
  - name: stages a reader-only volume with ro in place of rw
    call: NodeStageVolume
    request: {accessMode: MULTI_NODE_READER_ONLY, mountFlags: [rw, noatime]}
    expect:
      requests: [{mountFlags: [noatime, ro]}]

  - name: publishes it read-only
    request: &reader {accessMode: MULTI_NODE_READER_ONLY}
    expect: {requests: [{readonly: true}], code: OK}

  - name: attaches it read-only where the driver can
    call: ControllerPublishVolume
    driver: {controllerCapabilities: [PUBLISH_READONLY]}
    request: *reader
    expect: {requests: [{readonly: true}]}

  - name: fails and undoes a publish that came out writable
    request: *reader
    answers: [{leaves: {options: [rw]}}]
    expect: {requests: [{readonly: true}, NodeUnpublishVolume], code: FailedPrecondition, message: writable}

  - name: verifies a mount that comes after the OK
    request: *reader
    answers: [{leaves: {after: 1s, options: [rw]}}]
    expect: {code: FailedPrecondition, message: "verify: false"}

  - name: says that its edit may be why the driver refuses
    call: NodeStageVolume
    request: *reader
    answers: [{code: InvalidArgument, message: unknown option ro}]
    expect: {decisions: [edit, hint], code: InvalidArgument, message: "stageFlag: false; the driver answered InvalidArgument: unknown option ro"}

  - name: only reports a mount that predates it
    request: *reader
    facts: {history: repeat}
    expect: {requests: [unchanged], decisions: [report], code: OK}

  - name: gives a repeat the edit that its mount was made with
    request: *reader
    facts: {pinned: {readonly: true}, target: {options: [ro]}}
    expect: {requests: [{readonly: true}], decisions: []}

  - name: skips the journal of a dirty read-only filesystem
    call: NodeStageVolume
    settings: {skipJournal: true}
    request: {accessMode: MULTI_NODE_READER_ONLY, fsType: xfs}
    answers: [Internal, OK]
    expect:
      requests: [{mountFlags: [ro]}, {mountFlags: [ro, norecovery]}]

  - name: can wait until a writable stage has failed on a read-only disk
    call: NodeStageVolume
    settings: {when: failed}
    request: *reader
    answers: [{code: Internal, message: /dev/sdb is write-protected}, OK]
    expect: {requests: [unchanged, {mountFlags: [ro]}], code: OK}

  - name: then keeps the first error if that does not help
    call: NodeStageVolume
    settings: {when: failed}
    request: *reader
    answers: [{code: Internal, message: read-only share}, {code: InvalidArgument, message: unknown option ro}]
    expect: {code: InvalidArgument, message: "the call as it came got Internal: read-only share"}

  - name: can reject raw block
    settings: {block: reject}
    request: {accessMode: MULTI_NODE_READER_ONLY, accessType: block}
    expect: {requests: [], code: FailedPrecondition}
