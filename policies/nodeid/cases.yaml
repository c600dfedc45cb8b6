# csiward policy test nodeid cases.yaml
call: ControllerUnpublishVolume
settings:
  aliases: [{from: "node-(.*)", to: "i-$1"}]
  gone: {codes: [Internal], message: no such machine}
cases:
  - name: spells out an empty node ID that the driver refuses
    request: {nodeId: ""}
    facts:
      attachments: [a, {nodeId: node-2, attachedAs: i-2}]
    answers: [InvalidArgument, OK]
    expect: {requests: [unchanged, {nodeId: a}, {nodeId: i-2}], code: OK}

  - name: lets the error stand with no node on record
    request: {nodeId: ""}
    facts: {history: unknown}
    answers: [InvalidArgument]
    expect: {requests: [unchanged], code: InvalidArgument}

  - name: attaches under the alias of an unknown node
    call: ControllerPublishVolume
    answers: [NotFound, {reply: {publishContext: {device: /dev/sdb}}}]
    expect: {requests: [unchanged, {nodeId: i-1}], reply: {publishContext: {device: /dev/sdb}}}

  - name: detaches under both IDs
    answers: [NotFound, OK]
    expect: {requests: [unchanged, {nodeId: i-1}], code: OK}

  - name: counts a deleted machine as detached
    facts: {reported: []}
    answers: &gone [{code: Internal, message: no such machine}]
    expect: {code: OK}

  - name: not while the driver reports the attachment
    facts: {reported: [i-1]}
    answers: *gone
    expect: {code: Internal, reason: still reports}

  - name: nor when the driver fails to say
    facts: {reported: {code: Unavailable}}
    answers: *gone
    expect: {code: Internal, reason: failed to say}

  - name: also detaches under the ID that a re-created node had
    settings: {}
    facts:
      formerNode: {name: worker, nodeIds: [old-1]}
      attachments: [old-1]
    expect: {requests: [unchanged, {nodeId: old-1}], code: OK}

  - name: tries no earlier ID without proof
    settings: {}
    facts: {formerNode: {doubt: two attachments fit}}
    expect: {requests: [unchanged], reason: two attachments fit}
