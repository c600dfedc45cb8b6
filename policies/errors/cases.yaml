# csiward policy test errors cases.yaml
settings:
  rules:
    - {methods: [CreateVolume], message: throttled, to: Unavailable}
    - {methods: [NodeUnpublishVolume, DeleteVolume], message: does not exist, to: OK}
cases:
  - name: gives throttling a code that is retried, and keeps the driver's words
    call: CreateVolume
    answers: [{code: Internal, message: request throttled}]
    expect: {code: Unavailable, message: "Internal: request throttled"}

  - name: lets the delete of a missing volume succeed
    call: DeleteVolume
    answers: &missing [{code: Internal, message: volume does not exist}]
    expect: {code: OK}

  - name: lets an unpublish succeed once nothing is mounted
    call: NodeUnpublishVolume
    facts: {target: empty}
    answers: *missing
    expect: {code: OK}

  - name: but not over a mount
    call: NodeUnpublishVolume
    answers: *missing
    expect: {code: Internal, refused: [G5]}
