title: SMB
drivers: [smb.csi.k8s.io]
source: {repository: kubernetes-csi/csi-driver-smb, version: v1.20.3, commit: 59dce96e1, files: [pkg/smb/nodeserver.go]}
ran: It ran on Samba, called by a model of kubelet.
both:
  - use: retry
    why: A call that was cut off by a restart of the driver is sent again. ABORTED is not, since it lasts as long as a hung mount.
    settings: {codes: [Unavailable]}
node:
  - use: mountcheck
    needsMounts: true
    why: >-
      A publish binds the staging path without checking that it is still a mount.
      It does not probe: the kernel mends an SMB mount by itself, and after a change of password each probe costs failed logins.
    settings: {restage: true, probe: 0s, slow: report}
  - use: health
    needsMounts: true
    why: A share that hangs or fails under a running pod makes no call fail.
  - use: republish
    why: A repeat unmounts a mount that it cannot read, and fails. Kubelet would then delete the directory of a volume that is in use.
  - use: readonly
    observe: true
    why: The driver makes only the bind of a ReadOnlyMany volume read-only, which does not reach the pod.
harms:
  - use: retry
    with: {codes: Internal}
    why: A wrong password is INTERNAL, and more attempts can lock the account. So is a server that is away, where each attempt takes 20 s.
  - use: readonly
    with: {when: failed}
    why: A read-only share mounts without it. Where a share's path has /dev/ in it, a wrong password reads like a read-only disk and is tried twice.
