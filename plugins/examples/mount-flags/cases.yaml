# These hold for the Go module and for the Rust one alike.
settings:
  rules:
    - {attribute: trust, values: [low, none], add: [nosuid, nodev], remove: [suid]}
    - {attribute: scratch, add: [commit=60], remove: [commit]}
call: NodePublishVolume
cases:
  - name: adds flags to a publish whose attribute has a listed value
    request: &untrusted {volumeContext: {trust: low}, mountFlags: [noatime]}
    expect:
      requests: [{mountFlags: [noatime, nosuid, nodev]}]
      reason: the volume has trust=low
      code: OK

  - name: and to its stage
    call: NodeStageVolume
    request: *untrusted
    expect:
      requests: [{mountFlags: [noatime, nosuid, nodev]}]

  - name: leaves another value alone
    request: {volumeContext: {trust: high}}
    expect: {requests: [unchanged], decisions: []}

  - name: leaves a volume without the attribute alone
    expect: {requests: [unchanged], decisions: []}

  - name: replaces a flag's value, for any value of the attribute
    request: {volumeContext: {scratch: ""}, mountFlags: [commit=5]}
    expect:
      requests: [{mountFlags: [commit=60]}]

  - name: applies every rule that matches, and adds no flag twice
    request: {volumeContext: {trust: none, scratch: "yes"}, mountFlags: [suid, nodev]}
    expect:
      requests: [{mountFlags: [nodev, nosuid, commit=60]}]
      reason: trust=none and scratch=yes

  - name: reads several flags in one entry
    settings: {rules: [{attribute: trust, add: ["noexec,sync"]}]}
    request: *untrusted
    expect:
      requests: [{mountFlags: [noatime, noexec, sync]}]

  - name: leaves raw block alone
    request: {volumeContext: {trust: low}, accessType: block}
    expect: {requests: [unchanged], decisions: []}

  - name: leaves a mount that predates it alone
    request: *untrusted
    facts: {history: repeat}
    expect: {requests: [unchanged], decisions: []}

  - name: a repeat keeps its flags, whatever the rules say now
    request: *untrusted
    facts: {pinned: {addMountFlags: [noexec]}}
    expect:
      requests: [{mountFlags: [noatime, noexec]}]

  - name: cannot make a volume writable
    settings: {rules: [{attribute: trust, remove: [ro]}]}
    request: {volumeContext: {trust: high}, mountFlags: [ro]}
    expect: {requests: [unchanged], refused: [G6]}

  - name: needs rules
    settings: {}
    expect: {invalid: "rules: is required"}

  - name: refuses a rule that changes nothing
    settings: {rules: [{attribute: trust}]}
    expect: {invalid: "rules[0]: changes nothing"}

  - name: names a misspelt key
    settings: {rules: [{atribute: trust, add: [nosuid]}]}
    expect: {invalid: 'did you mean "attribute"'}
