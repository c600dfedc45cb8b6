# csiward policy test retry cases.yaml
call: ControllerPublishVolume
cases:
  - name: repeats a passing fault, and doubles the wait
    answers: [Unavailable, Aborted, OK]
    expect: {requests: [unchanged, unchanged, unchanged], waits: [200ms, 400ms], code: OK}

  - name: takes jitter off the wait
    facts: {random: 60}
    answers: [Unavailable, OK]
    expect: {waits: [170ms]}

  - name: gives up with the driver's last error
    answers: [{code: Unavailable, message: backend is busy}]
    expect: {decisions: [retry, retry], code: Unavailable, message: backend is busy}

  - name: leaves a final error alone
    answers: [NotFound]
    expect: {requests: [unchanged], code: NotFound}

  - name: starts no wait that would pass the deadline
    settings: {attempts: 9, backoff: 1m, maxBackoff: 5m}
    deadline: 4m
    answers: [Unavailable]
    expect: {waits: [1m, 2m], code: Unavailable}

  - name: does not wait twice for a driver that is away
    answers: [unsent]
    expect: {requests: [], decisions: [], code: Unavailable}

  - name: repeats a call whose instance died
    answers: [died, OK]
    expect: {requests: [unchanged, unchanged], code: OK}

  - name: stops at the second death in the volume's calls
    answers: [died]
    expect: {requests: [unchanged, unchanged], code: Unavailable, message: last two deaths}

  - name: does not repeat a delete that the driver died in
    call: DeleteVolume
    answers: [died, OK]
    expect: {requests: [unchanged], code: Unavailable, message: the driver died while it ran this call}

  - name: nor a teardown
    call: ControllerUnpublishVolume
    answers: [died, OK]
    expect: {requests: [unchanged], code: Unavailable}

  - name: nor a read, which the core has sent twice
    call: GetCapacity
    answers: [died, OK]
    expect: {requests: [unchanged], code: Unavailable}

  - name: counts the deaths in earlier calls
    facts: {deaths: [shared]}
    answers: [died]
    expect: {requests: [unchanged], code: Unavailable}

  - name: does not count those in other volumes' calls
    facts: {deaths: [elsewhere, elsewhere]}
    answers: [died, OK]
    expect: {code: OK}

  - name: is not misled by another volume's death in between
    facts: {deaths: [elsewhere, alone]}
    answers: [died, OK]
    expect: {requests: [unchanged], code: Unavailable}

  - name: repeats again once the call has succeeded
    calls:
      - facts: {deaths: [alone, alone]}
        expect: {code: OK}
      - answers: [Unavailable, OK]
        expect: {code: OK}

  - name: leaves a bad list token to the caller
    call: ListVolumes
    request: {startingToken: old}
    answers: [Aborted]
    expect: {requests: [unchanged], code: Aborted}

  - name: is not let loose on a mount that a failed publish left
    call: NodePublishVolume
    answers: [{code: Unavailable, leaves: mounted}]
    expect: {requests: [unchanged], refused: [G4], code: Unavailable}

  - name: refuses to retry UNIMPLEMENTED
    settings: {codes: [Unimplemented]}
    expect: {invalid: forbids retrying}
