title: iSCSI
drivers: [iscsi.csi.k8s.io]
source: {repository: kubernetes-csi/csi-driver-iscsi, version: v0.2.0 (unreleased), commit: 2cd66b8e, files: [pkg/iscsi/iscsi_util.go, pkg/iscsilib/iscsi.go]}
ran: It ran on tgt without multipath, called by a model of kubelet.
node:
  - use: retry
    why: A call that was cut off by a restart of the driver is sent again. Every error of the driver's own is INTERNAL.
    settings: {codes: [Unavailable]}
  - use: health
    needsMounts: true
    why: A LUN that fails under a running pod makes no call fail.
  - use: readonly
    observe: true
    why: The driver mounts a ReadOnlyMany volume writable unless the pod says readOnly.
harms:
  - use: rollback
    why: An undo logs out of the whole target, which breaks the pods on its other LUNs. The mount is the driver's last step, so none is half made.
