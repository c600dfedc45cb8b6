title: NFS
drivers: [nfs.csi.k8s.io]
source: {repository: kubernetes-csi/csi-driver-nfs, version: v4.13.4, commit: f09798c0, files: [pkg/nfs/nodeserver.go]}
ran: It ran on Linux's own NFS server, called by a model of kubelet.
both:
  - use: retry
    why: A call that was cut off by a restart of the driver is sent again. ABORTED is not, since it lasts as long as a hung mount or a copy.
    settings: {codes: [Unavailable]}
node:
  - use: mountcheck
    needsMounts: true
    why: >-
      Every publish mounts, so an OK with no mount on the node would let the pod write to the node's disk.
      It needs no probe, since each pod gets a new mount and the driver replaces a stale one.
    settings: {restage: true, probe: 0s, slow: report}
  - use: health
    needsMounts: true
    why: A share that hangs or goes stale under a running pod makes no call fail.
  - use: republish
    why: A repeat unmounts a stale mount. If the new mount fails, kubelet would delete the directory of a volume that is in use.
  - use: readonly
    observe: true
    why: The driver mounts a ReadOnlyMany volume writable unless the pod says readOnly.
