title: Mountpoint for Amazon S3
drivers: [s3.csi.aws.com]
fuse: true
source: {repository: awslabs/mountpoint-s3-csi-driver, version: v2.7.0, commit: a2d4b06, files: [pkg/driver/node/node.go, pkg/driver/node/mounter/pod_mounter.go]}
node:
  - use: retry
    why: A call that was cut off by a restart of the driver is sent again. Its own errors come after it has waited.
    settings: {codes: [Unavailable]}
  - use: health
    needsMounts: true
    why: A FUSE daemon that dies under a running pod makes no call fail.
  - use: republish
    why: Kubelet repeats the publish every minute, and one that fails must not make it forget the mount.
harms:
  - use: readonly
    with: {force: "true"}
    why: Pods share one mount, with the first one's flags, so a writer could get a read-only one.
  - use: republish
    with: {onFailure: succeed}
    why: A republish renews the credentials, and a hidden failure lets them expire.
  - use: republish
    with: {minInterval: any}
    why: A republish renews the credentials and repairs a dead mount, and it would be skipped.
