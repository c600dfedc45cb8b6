# csiward policy test republish cases.yaml
call: NodePublishVolume
cases:
  - name: keeps a failed repeat from being final
    facts: {history: repeat}
    answers: [Internal]
    expect: {code: Unavailable}

  - name: answers OK while the last success is recent
    settings: &succeed {onFailure: succeed}
    facts: {lastSuccess: 9m}
    answers: [Internal]
    expect: {code: OK, reason: of 9m0s ago}

  - name: stops once it is too old
    settings: *succeed
    facts: {lastSuccess: 11m}
    answers: [Internal]
    expect: {code: Unavailable}

  - name: has no success to go by for a mount that predates the broker
    settings: *succeed
    facts: {lastSuccess: never}
    answers: [Internal]
    expect: {code: Unavailable, decisions: [replace-error]}

  - name: does not hide the failure of a stale mount
    settings: *succeed
    facts: {lastSuccess: 1m, target: stale}
    answers: [Internal]
    expect: {code: Unavailable, refused: [G5]}

  - name: spares the driver an unchanged repeat
    settings: &calm {minInterval: 5m}
    request: {secrets: {token: same}}
    facts: {lastSuccess: 1m}
    expect: {requests: [], code: OK}

  - name: lets new secrets through at once
    settings: *calm
    request: {secrets: {token: new}}
    facts: {lastRequest: {secrets: {token: old}}}
    expect: {requests: [unchanged]}

  - name: lets other arguments through
    settings: *calm
    facts: {lastRequest: {readonly: true}}
    answers: [AlreadyExists]
    expect: {requests: [unchanged], code: AlreadyExists}
