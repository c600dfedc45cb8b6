title: Cloud Storage FUSE
drivers: [gcsfuse.csi.storage.gke.io]
fuse: true
source: {repository: GoogleCloudPlatform/gcs-fuse-csi-driver, version: v1.24.4, commit: 32396eba, files: [pkg/csi_driver/node.go]}
both:
  - use: retry
    why: ABORTED is the driver's lock on a path, and passes when the other call ends. Its UNAVAILABLE is read from a file, and would be the same again.
    settings: {codes: [Aborted]}
harms:
  - use: health
    why: The mount answers only while the pod's own sidecar runs, so each pod would be reported as it starts and stops.
  - use: mountcheck
    without: {probe: 0s}
    why: The mount answers only once the pod's own sidecar runs, so each new pod would wait for a probe that cannot succeed.
  - use: republish
    with: {minInterval: any}
    why: A republish tells the sidecar to exit, so Jobs would end late.
  - use: republish
    with: {onFailure: succeed}
    why: A failed republish is the driver's only report of its sidecar's errors.
