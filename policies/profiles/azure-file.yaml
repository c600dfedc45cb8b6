title: Azure File
drivers: [file.csi.azure.com]
# It needs no attachments: the driver does not attach.
source: {repository: kubernetes-sigs/azurefile-csi-driver, version: v1.35.7, commit: 19cda160b, files: [pkg/azurefile/nodeserver.go, pkg/azurefile/controllerserver.go]}
both:
  - use: retry
    why: A call that was cut off by a restart of the driver is sent again. ABORTED is not, since it lasts as long as a hung mount or a copy.
    settings: {codes: [Unavailable]}
node:
  - use: rollback
    needsMounts: true
    why: A stage that mounts and then fails would leak its mount if the pod is deleted. A failed chmod is left alone, since the repeat skips it.
    settings:
      except: {codes: [Internal], message: "^chmod "}
  - use: health
    needsMounts: true
    why: A share that hangs or goes stale under a running pod makes no call fail. Probes are rare, since Azure may bill each request.
    settings: {every: 1m}
harms:
  - use: mountcheck
    without: {expect: any}
    why: For a confidential Kata pod the publish mounts nothing, on purpose.
  - use: mountcheck
    with: {stage: mount}
    why: Under workload identity the stage mounts nothing, on purpose.
