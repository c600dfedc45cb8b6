# csiward policy test attachments cases.yaml
driver: {controllerCapabilities: [PUBLISH_UNPUBLISH_VOLUME]}
cases:
  - name: advertises the list
    call: ControllerGetCapabilities
    expect:
      reply: {capabilities: [PUBLISH_UNPUBLISH_VOLUME, LIST_VOLUMES, LIST_VOLUMES_PUBLISHED_NODES]}

  - name: lists only what was confirmed recently
    call: ListVolumes
    facts:
      now: 2026-01-31T08:00:00Z
      attachments:
        - {volumeId: vol-1, nodeId: a, confirmed: 9m}
        - {volumeId: vol-1, nodeId: b, confirmed: 13m}
        - {volumeId: vol-2, nodeId: a, confirmed: never}
    expect:
      requests: []
      reply:
        entries:
          - {volume: {volumeId: vol-1}, status: {publishedNodeIds: [a]}}
          - {volume: {volumeId: vol-2}, status: {}}

  - name: repeats at once an attach whose mount has failed since
    call: ListVolumes
    facts:
      attachments:
        - {volumeId: vol-1, nodeId: a, confirmed: 2m, mountFailed: 10s}
        - {volumeId: vol-1, nodeId: b, confirmed: 2m}
        - {volumeId: vol-2, nodeId: a, confirmed: 2m, mountFailed: 3m}
    expect:
      reply:
        entries:
          - {volume: {volumeId: vol-1}, status: {publishedNodeIds: [b]}}
          - {volume: {volumeId: vol-2}, status: {publishedNodeIds: [a]}}

  - name: leaves a driver that can list alone
    call: ListVolumes
    driver: {controllerCapabilities: [PUBLISH_UNPUBLISH_VOLUME, LIST_VOLUMES, LIST_VOLUMES_PUBLISHED_NODES]}
    expect: {requests: [unchanged], decisions: []}

  - name: promises no list that a new pod could not give
    call: ControllerGetCapabilities
    settings: {needsCluster: true}
    expect: {decisions: [report], reply: {capabilities: [PUBLISH_UNPUBLISH_VOLUME]}}
