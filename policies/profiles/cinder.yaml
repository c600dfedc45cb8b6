title: OpenStack Cinder
drivers: [cinder.csi.openstack.org]
# It needs no attachments: the driver lists each volume's nodes, so the attacher repairs by itself.
source: {repository: kubernetes/cloud-provider-openstack, version: v1.36.0, commit: bae07f493, files: [pkg/csi/cinder/controllerserver.go, pkg/csi/cinder/nodeserver.go, pkg/util/mount/mount.go]}
node:
  - use: retry
    why: A call that was cut off by a restart of the driver is sent again. Controllers are left alone, since there UNAVAILABLE is a snapshot or backup that is not ready.
    settings: {codes: [Unavailable]}
  - use: rollback
    needsMounts: true
    why: A stage that mounts and then fails to grow the filesystem would leak its mount if the pod is deleted.
  - use: mountcheck
    needsMounts: true
    why: A publish binds the staging path without checking that it is still a mount.
    settings: {restage: true, slow: report}
  - use: diskcheck
    needsMounts: true
    why: A volume that shows the node's own disk is a mistake. Two static PVs may name one disk on purpose.
    settings: {sharedDisk: report}
  - use: confirm
    needsMounts: true
    why: Without rescan-on-resize, an expansion answers OK although the node still sees the old size.
  - use: health
    needsMounts: true
    why: A filesystem that fails or turns read-only under a running pod makes no call fail.
  - use: readonly
    observe: true
    why: The driver mounts a ReadOnlyMany volume writable unless the pod says readOnly.
harms:
  - use: diskcheck
    with: {deviceKey: any}
    why: The driver itself distrusts the path that the attach names. Where the node lacks it, each first mount would wait in vain.
