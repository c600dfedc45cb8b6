settings: {backend: "${CASES_DIR}/testdata/good"}
driver: {controllerCapabilities: [PUBLISH_UNPUBLISH_VOLUME]}
call: ListVolumes
cases:
  - name: advertises the list
    call: ControllerGetCapabilities
    expect:
      reply: {capabilities: [PUBLISH_UNPUBLISH_VOLUME, LIST_VOLUMES, LIST_VOLUMES_PUBLISHED_NODES]}

  - name: lists every volume with its nodes, without the driver
    expect:
      requests: []
      reply:
        entries:
          - &data {volume: {volumeId: vol-data, capacityBytes: 2048}, status: {publishedNodeIds: [node-a, node-b]}}
          - &logs {volume: {volumeId: vol-logs, capacityBytes: 1024}, status: {}}

  - name: gives a first page
    request: {maxEntries: 1}
    expect:
      reply: {entries: [*data], nextToken: "after:vol-data"}

  - name: and a last one
    request: {maxEntries: 1, startingToken: "after:vol-data"}
    expect:
      reply: {entries: [*logs]}

  - name: goes on after a volume that was deleted between pages
    request: {startingToken: "after:vol-gone"}
    expect:
      reply: {entries: [*logs]}

  - name: refuses another's token
    request: {startingToken: "17"}
    expect: {requests: [], code: Aborted}

  - name: refuses a negative page size
    request: {maxEntries: -1}
    expect: {code: InvalidArgument}

  - name: gives an error for a backend that is missing, not an empty list
    settings: {backend: "${CASES_DIR}/testdata/missing"}
    expect: {requests: [], code: Unavailable, message: no such file}

  - name: gives an error for a file that is cut short, not its first volume
    settings: {backend: "${CASES_DIR}/testdata/cut"}
    expect: {requests: [], code: Unavailable, message: cannot be listed in full}

  - name: gives an error if one volume's nodes are not known
    settings: {backend: "${CASES_DIR}/testdata/no-attachments"}
    expect: {requests: [], code: Unavailable, message: where "vol-logs" is attached}

  - name: needs an absolute path
    settings: {backend: backend}
    expect: {invalid: must be an absolute path}
