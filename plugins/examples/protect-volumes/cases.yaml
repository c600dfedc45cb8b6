settings:
  volumeIds: [vol-ledger, projects/prod/*]
  labels: [example.com/keep, tier=gold]
call: DeleteVolume
cases:
  - name: deletes a volume that nothing protects
    request: {volumeId: vol-ledger-copy}
    facts: {persistentVolume: {labels: {tier: silver}}}
    expect: {requests: [unchanged], code: OK}

  - name: keeps a listed volume
    request: {volumeId: vol-ledger}
    expect: {requests: [], code: FailedPrecondition, message: take it out of volumeIds}

  - name: keeps a volume by the start of its ID
    request: {volumeId: projects/prod/zones/b/disks/db}
    expect: {requests: [], code: FailedPrecondition}

  - name: keeps a volume whose label has the value
    facts: {persistentVolume: {name: pv-db, labels: {tier: gold}}}
    expect: {requests: [], code: FailedPrecondition, message: pv-db is protected; remove its label tier}

  - name: keeps a volume that has the key, even with no value
    facts: {persistentVolume: {labels: {example.com/keep: ""}}}
    expect: {requests: [], code: FailedPrecondition}

  - name: deletes a volume that has no PersistentVolume
    expect: {requests: [unchanged], code: OK}

  - name: needs no PersistentVolume to go by ID alone
    settings: {volumeIds: [vol-ledger]}
    expect: {requests: [unchanged], code: OK}

  - name: spares the live mount of a protected volume
    call: NodePublishVolume
    request: {volumeId: vol-ledger}
    facts: {history: repeat}
    expect: {requests: [unchanged], code: OK}

  - name: lets a protected volume be detached
    call: ControllerUnpublishVolume
    request: {volumeId: vol-ledger}
    expect: {requests: [unchanged], code: OK}

  - name: refuses to protect nothing
    settings: {}
    expect: {invalid: protects nothing}

  - name: refuses an ID that could never match
    settings: {volumeIds: ["*-prod"]}
    expect: {invalid: can match no volume}

  - name: refuses a label that could never match
    settings: {labels: ["tier: gold"]}
    expect: {invalid: can match no label}
