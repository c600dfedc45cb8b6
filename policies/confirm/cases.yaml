# csiward policy test confirm cases.yaml
call: ControllerUnpublishVolume
cases:
  - name: has a detach repeated until the driver shows it
    calls:
      - {facts: {reported: [node-1]}, expect: {code: Unavailable, message: still shows the volume on node-1}}
      - {facts: {reported: [node-2]}, expect: {code: OK, notes: []}}

  - name: lets the OK pass once the time that it was given is up
    settings: {for: 5m}
    calls:
      - {facts: {reported: [node-1]}, times: 5, every: 1m, expect: {code: Unavailable}}
      - {after: 61s, facts: {reported: [node-1]}, expect: {code: OK, reason: check the storage backend, notes: []}}

  - name: only reports if it is given no time
    settings: {for: 0s}
    facts: {reported: [node-1]}
    expect: {code: OK, decisions: [report]}

  - name: wants no node left after a detach from all
    request: {nodeId: ""}
    facts: {reported: [node-2]}
    expect: {code: Unavailable}

  - name: believes a driver that cannot report
    driver: {controllerCapabilities: [GET_VOLUME]}
    expect: {decisions: [], code: OK}

  - name: believes a driver whose report fails
    facts: {reported: {code: Internal}}
    expect: {decisions: [], code: OK}

  - name: has an expansion repeated until the filesystem has grown
    call: NodeExpandVolume
    calls:
      - request: &twenty {capacityRange: {requiredBytes: 20Gi}}
        facts: &ten {disk: {size: 10Gi, filesystemSize: 9Gi}}
        expect: {code: Unavailable, message: still has 9216 MiB of the 20480 MiB}
      - request: *twenty
        facts: *ten
        answers: [{disk: {size: 20Gi, filesystemSize: 19Gi}}]
        expect: {code: OK, notes: []}

  - name: checks the device of a raw block volume
    call: NodeExpandVolume
    request: {accessType: block, capacityRange: {requiredBytes: 11Gi}}
    facts: {disk: {size: 10Gi}}
    expect: {code: Unavailable}

  - name: passes an expansion that grew something
    call: NodeExpandVolume
    request: *twenty
    facts: *ten
    answers: [{disk: {size: 12Gi, filesystemSize: 11Gi}}]
    expect: {code: OK}

  - name: passes the repeat of one that is done
    call: NodeExpandVolume
    request: *twenty
    facts: {disk: {size: 20Gi, filesystemSize: 18Gi}}
    expect: {code: OK}

  - name: leaves alone what is no whole disk
    call: NodeExpandVolume
    request: *twenty
    expect: {code: OK, notes: []}
