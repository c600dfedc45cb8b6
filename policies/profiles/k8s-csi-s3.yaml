title: k8s-csi-s3
drivers: [ru.yandex.s3.csi]
fuse: true
source: {repository: yandex-cloud/k8s-csi-s3, version: v0.43.7, commit: cd2d29f, files: [pkg/driver/nodeserver.go, pkg/mounter/geesefs.go]}
ran: It ran adopted, with GeeseFS in its pod and not under systemd.
both:
  - use: retry
    why: A call that was cut off by a restart of the driver is sent again. None of its own errors passes by itself.
    settings: {codes: [Unavailable]}
node:
  - use: mountcheck
    needsMounts: true
    why: The kernel caches GeeseFS's attributes for a minute, so the driver takes a dead stage for live and binds it.
    settings: {restage: true, slow: report}
  - use: health
    needsMounts: true
    why: A FUSE daemon that dies under a running pod makes no call fail.
harms:
  - use: readonly
    without: {verify: "false"}
    why: The driver ignores readonly, so no pod would start on a ReadOnlyMany volume.
