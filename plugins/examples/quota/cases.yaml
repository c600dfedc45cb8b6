settings: {volumes: 1}
call: CreateVolume
cases:
  - name: refuses a namespace that is full
    request: &a {name: a, parameters: {csi.storage.k8s.io/pvc/namespace: blue}}
    facts:
      notes: [{key: blue, number: 1, elsewhere: true}]
    expect: {requests: [], code: ResourceExhausted, message: has 1 of its 1 volumes, counts: [refused], notes: []}

  - name: does not count another namespace's volumes
    request: *a
    facts:
      notes: [{key: green, number: 1, elsewhere: true}]
    expect:
      code: OK
      notes: [{key: blue, text: created, number: 1, summed: true}]

  - name: counts a repeated create once, and frees its place on delete
    calls:
      - {request: *a, times: 3, expect: {code: OK}}
      - request: &b {name: b, parameters: {csi.storage.k8s.io/pvc/namespace: blue}}
        after: 8760h
        expect: {code: ResourceExhausted, message: has 1 of}
      - {call: DeleteVolume, request: {volumeId: vol-1}}
      - {request: *b, expect: {code: OK}}

  - name: frees the place of a failed create
    calls:
      - {request: *a, answers: [Internal], expect: {notes: []}}
      - {request: *b, expect: {code: OK}}

  - name: frees the place of a create that the driver never got
    request: *a
    answers: [unsent]
    expect: {code: Unavailable, notes: []}

  - name: keeps the place of a volume whose repeated create or whose delete fails
    calls:
      - {request: *a}
      - {request: *a, answers: [Internal]}
      - {call: DeleteVolume, answers: [Internal]}
      - {request: *b, expect: {code: ResourceExhausted}}

  - name: keeps the place of an unanswered create for a day
    calls:
      - {request: *a, answers: [lost]}
      - {request: *b, after: 23h, expect: {code: ResourceExhausted}}
      - {request: *b, after: 1h, expect: {code: OK}}

  - name: reports a create that names no namespace
    expect: {requests: [unchanged], reason: extra-create-metadata, notes: []}
