# csiward policy test hold cases.yaml
call: NodeStageVolume
cases:
  - name: holds a volume at the second death, and gives it a trial after a minute
    calls:
      - {answers: [died], expect: {decisions: []}}
      - {after: 1m, answers: [died], expect: {code: Unavailable, message: "to try again now, run: csiward release vol-1"}}
      - {after: 1s, times: 6, every: 1s, expect: {requests: [], code: Unavailable, message: the driver died 2 times}}
      - {after: 55s, expect: {code: OK, notes: []}}

  - name: doubles the wait at each further death, up to for
    settings: {for: 5m}
    calls:
      - answers: [died]
      - {after: 1s, answers: [died], expect: {message: held for another 1m0s}}
      - {after: 61s, answers: [died], expect: {message: "held for another 2m0s: the driver died again"}}
      - {after: 121s, answers: [died], expect: {message: held for another 4m0s}}
      - {after: 241s, answers: [died], expect: {message: held for another 5m0s}}
      - {after: 301s, answers: [died], expect: {message: held for another 5m0s}}

  - name: does not let kubelet's back-off add to the minute
    deadline: 2m
    calls:
      - answers: [died]
      - {after: 500ms, answers: [died]}
      - {after: 1s, expect: {requests: []}}
      - {after: 2s, expect: {requests: []}}
      - {after: 4s, expect: {requests: []}}
      - {after: 8s, expect: {requests: []}}
      - {after: 16s, expect: {waits: [29s], code: OK, notes: []}}

  - name: leaves a trial most of its caller's time
    deadline: 15s
    calls:
      - answers: [died]
      - {after: 1s, answers: [died]}
      - {after: 31s, expect: {requests: [], code: Unavailable}}

  - name: holds a delete that kills the driver, and no other
    call: DeleteVolume
    calls:
      - answers: [died]
      - {after: 1s, answers: [died]}
      - expect: {requests: [], code: Unavailable, message: "only this volume's DeleteVolume"}
      - {request: {volumeId: another}, expect: {code: OK}}

  - name: holds a snapshot that kills the driver, under its name
    call: CreateSnapshot
    calls:
      - answers: [died]
      - {after: 1s, answers: [died]}
      - expect: {requests: [], code: Unavailable, message: csiward release name-1}

  - name: holds only the call that kills
    call: ControllerPublishVolume
    calls:
      - answers: [died]
      - {after: 1s, answers: [died]}
      - {call: DeleteVolume, expect: {code: OK}}

  - name: does not take the OK of a stage for that of its publish
    call: NodePublishVolume
    calls:
      - answers: [died]
      - {call: NodeStageVolume, expect: {code: OK}}
      - {after: 1s, answers: [died], expect: {message: the driver died 2 times}}

  - name: starts the count anew after an OK
    calls:
      - answers: [died]
      - expect: {code: OK}
      - call: NodeUnstageVolume
      - {after: 1m, answers: [died]}
      - expect: {code: OK}

  - name: takes no timeout for a death
    calls:
      - {answers: [lost], times: 4}
      - expect: {code: OK}

  - name: lets the suspects of a shared death go one at a time
    facts: {deaths: [shared, shared]}
    expect: {schedule: {queues: [{key: suspects, concurrency: 1, slot: 30s}]}, code: OK}

  - name: lets a volume that had no call at a death go on
    facts: {deaths: [elsewhere, elsewhere]}
    expect: {decisions: [], code: OK}

  - name: counts no error by default
    calls:
      - {answers: [Internal], times: 5}
      - expect: {code: OK}

  - name: holds a name whose create keeps timing out
    call: CreateVolume
    settings: {codes: [DeadlineExceeded]}
    calls:
      - answers: [{delivery: lost, code: DeadlineExceeded}]
      - answers: [Aborted]
      - {answers: [{delivery: lost, code: Cancelled}], times: 2}
      - expect: {requests: [], code: Unavailable, message: csiward release name-1}
      - {request: {name: another}, expect: {code: OK}}

  - name: lets a volume that is held for errors be deleted
    call: ControllerPublishVolume
    settings: {codes: [Internal], after: 1}
    calls:
      - answers: [Internal]
      - {after: 59m, expect: {requests: [], code: Unavailable}}
      - {call: DeleteVolume, answers: [Internal], times: 3, expect: {requests: [unchanged], code: Internal}}

  - name: counts only errors in a row
    settings: {message: corrupt}
    calls:
      - {answers: [{code: Internal, message: corrupt}], times: 2}
      - answers: [{code: Internal, message: busy}]
      - {answers: [{code: Internal, message: corrupt}], times: 2}
      - expect: {code: OK}

  - name: does not count a driver that is away
    settings: {codes: [Unavailable]}
    calls:
      - {answers: [unsent], times: 4}
      - expect: {code: OK}

  - name: lets a live mount of a held volume be repeated
    call: NodePublishVolume
    facts: {history: repeat, notes: [{key: held, text: it crashed}]}
    expect: {code: OK, notes: [{key: held, text: it crashed}]}

  - name: lets a held volume be torn down
    call: NodeUnstageVolume
    facts: {notes: [{key: held, text: it crashed}]}
    expect: {code: OK, notes: [{key: held, text: it crashed}]}

  - name: gives another version of the driver a try
    driver: {version: v2}
    facts: {notes: [{key: held, text: it crashed}, {key: version, text: v1}]}
    expect: {code: OK, notes: []}
