# csiward policy test limits cases.yaml
cases:
  - name: puts teardown first, with a slot of its own
    call: ControllerUnpublishVolume
    settings: {concurrency: 4, perNode: 1, perSecond: 0.01}
    expect:
      schedule:
        priority: 1
        queues:
          - {key: all, concurrency: 4, reserved: 1, perSecond: 0.01}
          - {key: node/node-1, concurrency: 1}

  - name: holds calls back after throttling
    call: CreateVolume
    settings: {cooldown: {message: throttled, for: 30s}}
    answers: [{code: Internal, message: request throttled}]
    expect: {pause: {key: all, for: 30s}, code: Internal}
