# csiward policy test diskcheck cases.yaml
call: NodeStageVolume
cases:
  - name: refuses another volume's disk for as long as it is that
    calls:
      - answers: [{disk: {otherVolumeId: vol-2}}]
        expect: {requests: [unchanged], code: Unavailable, message: already backs volume vol-2}
      - {facts: {disk: {otherVolumeId: vol-2}}, times: 5, every: 1m, expect: {requests: [unchanged], code: Unavailable}}
      - {facts: {disk: {device: "8:32"}}, expect: {code: OK}}

  - name: does not take a refused mount that stayed for one in use
    calls:
      - answers: [{leaves: {mountedElsewhere: true}, disk: {otherVolumeId: vol-2}}]
        expect: {requests: [unchanged], code: Unavailable, message: unmount /staging/vol-1}
      - after: 25h
        facts: {disk: {otherVolumeId: vol-2}}
        expect: {requests: [unchanged], code: Unavailable}

  - name: only reports two volumes on one disk if told so
    settings: {sharedDisk: report}
    answers: [{disk: {otherVolumeId: vol-2}}]
    expect: {decisions: [report], reason: already backs volume vol-2, code: OK}

  - name: reports them also where they are older than the broker
    settings: {sharedDisk: report}
    facts: {history: repeat, lastSuccess: never, disk: {otherVolumeId: vol-2}}
    expect: {decisions: [report], code: OK}

  - name: still refuses the node's own disk then
    settings: {sharedDisk: report}
    answers: [{disk: {otherVolumeId: vol-2, nodePath: /}}]
    expect: {code: Unavailable, message: the node's own /}

  - name: refuses the second of two volumes that mount one disk at once
    calls:
      - {answers: [{disk: {otherMount: /staging/vol-2}}], expect: {code: OK}}
      - request: {volumeId: vol-2, stagingPath: /staging/vol-2}
        facts: {staging: empty}
        answers: [{disk: {otherMount: /staging/vol-1}}]
        expect: {code: Unavailable, message: already backs volume vol-1}

  - name: gives a device's number to the next volume once the first has left it
    calls:
      - answers: [{disk: {device: "8:16"}}]
      - call: NodeUnstageVolume
      - {request: {volumeId: vol-2}, answers: [{disk: {device: "8:16", otherMount: /mnt/copy}}], expect: {code: OK}}

  - name: only reports a mount that is older than the broker
    facts: {history: repeat, lastSuccess: never, disk: {otherVolumeId: vol-2}}
    expect: {decisions: [report], code: OK}

  - name: refuses the node's own disk as raw block
    call: NodePublishVolume
    request: {accessType: block}
    answers: [{disk: {device: "8:0", nodePath: /}}]
    expect: {requests: [unchanged], code: Unavailable, message: the node's own /}

  - name: only reports a volume that has had its OK
    facts: {history: repeat, disk: {otherVolumeId: vol-2, accepted: true}}
    expect: {decisions: [report], code: OK}

  - name: only reports a new pod of a stage that is in use
    call: NodePublishVolume
    facts: {disk: {otherVolumeId: vol-2}}
    expect: {decisions: [report], code: OK}

  - name: only reports a mount that is no volume's
    answers: [{disk: {otherMount: /mnt/disks/ssd0}}]
    expect: {reason: also mounted at /mnt/disks/ssd0, code: OK}

  - name: leaves alone what is no whole disk
    expect: {decisions: [], code: OK, notes: []}

  - name: reports another filesystem once
    calls:
      - answers: [{disk: {filesystemId: aaa}}]
      - call: NodeUnstageVolume
      - {answers: [{disk: {filesystemId: bbb}}], expect: {reason: had filesystem aaa on this node and now has bbb, code: OK}}
      - call: NodeUnstageVolume
      - {answers: [{disk: {filesystemId: bbb}}], expect: {decisions: [], code: OK}}

  - name: refuses another filesystem each time, and takes the right one
    settings: {identity: refuse}
    calls:
      - answers: [{disk: {filesystemId: aaa}}]
      - call: NodeUnstageVolume
      - {answers: [{disk: {filesystemId: bbb}}], expect: {code: Unavailable}}
      - call: NodeUnstageVolume
      - {answers: [{disk: {filesystemId: bbb}}], expect: {code: Unavailable}}
      - call: NodeUnstageVolume
      - {answers: [{disk: {filesystemId: aaa}}], expect: {code: OK}}

  - name: remembers nothing with identity off
    settings: {identity: "off"}
    answers: [{disk: {filesystemId: aaa}}]
    facts: {history: repeat}
    expect: {notes: []}

  - name: stops remembering before its notes run out
    facts: {history: repeat, notes: [{key: filesystem, number: 1048576, summed: true, elsewhere: true}]}
    answers: [{disk: {filesystemId: aaa}}]
    expect: {code: OK, notes: []}

  - name: waits for the device that the attach named
    settings: {deviceKey: devicePath}
    request: {publishContext: {devicePath: /dev/sdb}}
    expect: {schedule: {awaitDevice: /dev/sdb}, code: OK}

  - name: does not wait in a repeat
    settings: {deviceKey: devicePath}
    request: {publishContext: {devicePath: /dev/sdb}}
    facts: {history: repeat}
    expect: {decisions: [], code: OK}

  - name: says so if the key names no device
    settings: {deviceKey: LUN}
    request: {publishContext: {LUN: "3"}}
    expect: {reason: check deviceKey, code: OK}
