# csiward policy test lists cases.yaml
call: ListVolumes
cases:
  - name: lets a listing outlive its caller, and passes a small reply as it is
    answers: [{reply: {entries: [{volume: {volumeId: vol-1}}], nextToken: more}}]
    expect:
      schedule: {outlive: 5m, keepReply: 2m, pageSize: 4Mi}
      reply: {entries: [{volume: {volumeId: vol-1}}], nextToken: more}

  - name: does the same for snapshots
    call: ListSnapshots
    settings: {timeout: 20m, pageSize: 1Mi}
    expect: {schedule: {outlive: 20m, keepReply: 2m, pageSize: 1Mi}}

  - name: keeps no reply that its caller has heard
    calls:
      - {times: 2, expect: {requests: [unchanged]}}

  - name: tells a caller whose pages are gone to list again
    request: {startingToken: "csiward-page:OLD:500"}
    expect: {requests: [], code: Aborted}

  - name: refuses a page size without its unit
    settings: {pageSize: 3}
    expect: {invalid: is in bytes}
