title: Azure Blob
drivers: [blob.csi.azure.com]
fuse: true
source: {repository: kubernetes-sigs/blob-csi-driver, version: v1.27.9, commit: a54d9dbf6, files: [pkg/blob/nodeserver.go]}
both:
  - use: retry
    why: ABORTED is the driver's lock on a volume, and passes when the other call ends.
node:
  - use: mountcheck
    needsMounts: true
    why: A publish binds the staging path without checking that it is still a live mount.
    settings: {restage: true, slow: report}
  - use: health
    needsMounts: true
    why: A FUSE daemon that dies under a running pod makes no call fail.
  - use: republish
    why: Kubelet repeats the publish every minute, and one that fails must not make it forget the mount.
harms:
  - use: readonly
    without: {stageFlag: "false"}
    why: Mount flags are words of blobfuse's command line, where a bare ro fails the stage.
  - use: mountcheck
    with: {stage: mount}
    why: Under workload identity the stage mounts nothing, on purpose.
