# csiward policy test deadline cases.yaml
cases:
  - name: lets a stage outlive its caller
    call: NodeStageVolume
    expect: {schedule: {outlive: 30m}, requests: [unchanged], code: OK}

  - name: covers volume stats
    call: NodeGetVolumeStats
    settings: {timeout: 5m}
    expect: {schedule: {outlive: 5m}}

  - name: leaves other reads alone
    call: GetCapacity
    expect: {decisions: []}
