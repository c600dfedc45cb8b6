# csiward policy test hold cases.yaml
call: NodeStageVolume
cases:
  - name: holds a volume at the second death, for an hour
    calls:
      - {answers: [died], expect: {decisions: []}}
      - {after: 1m, answers: [died], expect: {code: Unavailable, message: "to try again now, run: csiward release vol-1"}}
      - {after: 59m, expect: {requests: [], code: Unavailable, message: the driver died 2 times}}
      - {after: 2m, expect: {code: OK, notes: []}}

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
    expect: {schedule: {queues: [{key: suspects, concurrency: 1}]}, code: OK}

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
