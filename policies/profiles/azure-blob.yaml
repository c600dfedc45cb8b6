title: Azure Blob
drivers: [blob.csi.azure.com]
fuse: true
source: {repository: kubernetes-sigs/blob-csi-driver, version: v1.27.9, commit: a54d9dbf6, files: [pkg/blob/nodeserver.go, pkg/blob/controllerserver.go]}
both:
  - use: retry
    why: A call that was cut off by a restart of the driver is sent again. ABORTED is not, since it lasts as long as a hung mount or a copy.
    settings: {codes: [Unavailable]}
node:
  - use: mountcheck
    needsMounts: true
    why: A publish binds the staging path without checking that it is still a live mount.
    settings: {restage: true, slow: report}
  - use: health
    needsMounts: true
    why: A FUSE daemon that dies under a running pod makes no call fail. Probes are rare, since over NFS each is a request that Azure may bill.
    settings: {every: 1m}
  - use: republish
    why: Kubelet repeats the publish every minute, and one that fails must not make it forget the mount.
harms:
  - use: readonly
    without: {stageFlag: "false"}
    why: Mount flags are words of blobfuse's command line, where a bare ro fails the stage.
  - use: mountcheck
    with: {stage: mount}
    why: Under workload identity the stage mounts nothing, on purpose.
