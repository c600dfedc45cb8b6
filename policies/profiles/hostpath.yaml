title: Hostpath
drivers: [hostpath.csi.k8s.io]
source: {repository: kubernetes-csi/csi-driver-host-path, version: v1.18.0, commit: cc78ee78, files: [pkg/hostpath/nodeserver.go, pkg/hostpath/controllerserver.go]}
ran: It ran with its default flags, so without attach.
both:
  - use: retry
    why: A call that was cut off by a restart of the driver is sent again. None of its own errors passes by itself.
    settings: {codes: [Unavailable]}
node:
  - use: mountcheck
    needsMounts: true
    why: A bind that stays in the driver's namespace would give the pod an empty directory. Volumes are directories of the node, on purpose.
    settings: {expect: mount, restage: true, slow: report}
harms:
  - use: mountcheck
    without: {expect: mount}
    why: Volumes are directories of the node, so a publish fails wherever they share kubelet's filesystem.
  - use: mountcheck
    with: {stage: mount}
    why: The stage mounts nothing, on purpose.
