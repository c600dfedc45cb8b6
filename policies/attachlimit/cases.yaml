# csiward policy test attachlimit cases.yaml
call: NodeGetInfo
settings: {reserve: 3}
cases:
  - name: keeps slots in reserve
    answers: [{reply: {nodeId: a, maxVolumesPerNode: 8}}]
    expect: {reply: {nodeId: a, maxVolumesPerNode: 5}}

  - name: never reports 0, which means unlimited
    answers: [{reply: {nodeId: a, maxVolumesPerNode: 3}}]
    expect: {reply: {nodeId: a, maxVolumesPerNode: 1}}

  - name: caps a driver that gives no limit
    settings: {max: 16}
    expect: {reply: {nodeId: node-1, maxVolumesPerNode: 16}}
