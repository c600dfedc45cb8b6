# How the tests play the driver of each profile. ../README.md explains the keys.
aws-ebs:
  habits: [trustMount, resizeAfterMount, bindUnchecked, remountDead]
  habitErrors:
    resizeAfterMount: 'Could not resize volume "vol-1" ("/dev/nvme1n1"):  exit status 1'
  passingErrors:
    - {method: NodeStageVolume, code: NotFound, message: 'Failed to find device path /dev/xvdaa. no device path for device "/dev/xvdaa" volume "vol-1" found'}
    - {method: NodeStageVolume, code: Aborted, message: An operation with the given volume="vol-1" is already in progress}
  lastingErrors:
    - {method: NodeStageVolume, code: NotFound, message: Failed to find device path /dev/xvdaa. refusing to mount /dev/nvme1n1 because it claims to be vol2 but should be vol1}
    - {method: ControllerPublishVolume, code: ResourceExhausted, message: Attachment limit exceeded for volume "vol-1" on node "i-1"}
aws-efs:
  habits: [noStage, noAttach, noBlock, mountAgain, refuseUnknownContext]
  passingErrors:
    - {method: NodePublishVolume, code: Aborted, message: 'The number of concurrent mount calls is 10, which has reached the limit'}
  lastingErrors:
    - {method: NodePublishVolume, code: InvalidArgument, message: Volume context property owner not supported.}
azure-blob:
  habits: [noAttach, noBlock, fuse, flagsAsArguments, addReadonly, bindUnchecked, trustMount]
  variants:
    NFS protocol: [noAttach, noBlock, chmodAfterMount, bindUnchecked, trustMount]
    workload identity: [noAttach, noBlock, fuse, emptyStage, flagsAsArguments, addReadonly, trustMount]
  lastingErrors:
    - {method: CreateVolume, code: Aborted, message: An operation with the given Volume ID pvc-1 already exists}
    - {method: NodeStageVolume, code: Aborted, message: An operation with the given Volume ID rg#account#container already exists}
    - {method: NodeStageVolume, code: Internal, message: 'Mount failed with error: exit status 1, output: authentication failed'}
    - {method: NodeStageVolume, code: Internal, message: 'Could not mount target "/stage": transport endpoint is not connected'}
azure-disk:
  habits: [trustMount, resizeAfterMount, bindUnchecked]
  habitErrors:
    resizeAfterMount: 'NodeStageVolume: could not resize volume /dev/sdc (/stage):  exit status 1'
  passingErrors:
    - {method: NodeStageVolume, code: Aborted, message: An operation with the given Volume ID disk-1 already exists}
  lastingErrors:
    # The driver has already polled for two minutes, which is all the time that kubelet gives.
    - {method: NodeStageVolume, code: Internal, message: failed to find disk on lun 1. timed out waiting for the condition}
    - {method: NodeStageVolume, code: Internal, message: 'could not mount target "/stage": input/output error'}
azure-file:
  habits: [noAttach, noBlock, addReadonly, bindUnchecked, trustMount, chmodAfterMount]
  variants:
    workload identity: [noAttach, noBlock, emptyStage, addReadonly, trustMount]
  habitErrors:
    chmodAfterMount: 'chmod /stage: read-only file system'
  lastingErrors:
    - {method: NodeStageVolume, code: Aborted, message: An operation with the given Volume ID rg#account#share already exists}
    - {method: NodeStageVolume, code: Internal, message: 'Could not mount target /stage: open /stage: host is down'}
ceph-rbd:
  habits: [noAttach, stageInSubdirectory, trustMount, undoFailedMount, bindUnchecked, addReadonly]
  passingErrors:
    - {method: NodeStageVolume, code: Aborted, message: an operation with the given Volume ID 0001-a already exists}
  lastingErrors:
    - {method: NodeStageVolume, code: Internal, message: rbd image pool/csi-vol-1 is still being used}
    - {method: CreateVolume, code: Aborted, message: flatten in progress}
cephfs:
  habits: [noAttach, noBlock, fuse, selfRepair, trustMount, addReadonly]
  variants:
    kernel client: [noAttach, noBlock, trustMount, addReadonly]
  passingErrors:
    - {method: NodeStageVolume, code: Aborted, message: an operation with the given Volume ID 0001-a already exists}
  lastingErrors:
    - {method: NodePublishVolume, code: Internal, message: staging path /stage for volume 0001-a is not a mountpoint}
    - {method: CreateVolume, code: Aborted, message: clone from snapshot is already in progress}
cinder:
  habits: [trustMount, bindUnchecked]
  lastingErrors:
    # The driver has already polled for the device.
    - {method: NodeStageVolume, code: Internal, message: "Unable to find Device path for volume: couldn't get device path from metadata service: could not retrieve instance metadata"}
    - {method: CreateVolume, code: Unavailable, message: 'VolumeContentSource Snapshot snap-1 is not yet available. status: creating'}
csi-rclone:
  habits: [noStage, noAttach, noBlock, fuse, lateMount, ignoreReadonly, trustMount, unmountDeadAtStart]
  lastingErrors:
    - {method: NodePublishVolume, code: Internal, message: "mounting failed: exit status 1 cmd: 'rclone' remote: ':s3:bucket'"}
digitalocean:
  habits: [trustMount, bindUnchecked]
  lastingErrors:
    - {method: ControllerPublishVolume, code: Aborted, message: cannot attach because droplet 1 has pending action for volume "vol-1"}
gce-pd:
  habits: [trustMount, resizeAfterMount, bindUnchecked, addReadonly]
  habitErrors:
    resizeAfterMount: "error when resizing volume disk-1 from device '/dev/sdb' at path '/stage': exit status 1"
  passingErrors:
    - {method: NodeStageVolume, code: Internal, message: 'Error when getting device path: error verifying GCE PD ("disk-1") is attached'}
    - {method: NodeStageVolume, code: Aborted, message: An operation with the given Volume ID disk-1 already exists}
  lastingErrors:
    - {method: ControllerPublishVolume, code: Unavailable, message: ControllerPublish not permitted on node "node-1" due to backoff condition}
gcs-fuse:
  habits: [noStage, noAttach, noBlock, daemonInPod, trustMount]
  passingErrors:
    - {method: NodePublishVolume, code: Aborted, message: An operation with the given volume key /target already exists}
  lastingErrors:
    - {method: NodePublishVolume, code: FailedPrecondition, message: failed to find the sidecar container in Pod spec}
    - {method: NodePublishVolume, code: Unavailable, message: 'benign error: signal: terminated'}
generic:
  passingErrors:
    - {method: NodePublishVolume, code: Unavailable, message: the backend is busy}
  lastingErrors:
    - {method: NodePublishVolume, code: Internal, message: mount failed}
hetzner:
  habits: [noStage, trustMount]
  lastingErrors:
    - {method: ControllerPublishVolume, code: Unavailable, message: 'failed to publish volume: server is locked'}
    - {method: NodePublishVolume, code: Internal, message: 'failed to publish volume: device "/dev/disk/by-id/scsi-0HC_Volume_1" not ready: no such file or directory'}
hostpath:
  habits: [emptyStage, hostBind, trustMount]
  lastingErrors:
    - {method: NodePublishVolume, code: FailedPrecondition, message: volume "1234" must be staged before publishing}
iscsi:
  habits: [noStage, noAttach, noBlock, trustMount, refuseUnmounted, dropSession]
  lastingErrors:
    - {method: NodePublishVolume, code: Internal, message: 'failed to find device path: [], last error seen: could not logout from target'}
juicefs:
  habits: [noStage, noAttach, noBlock, trustMount, addReadonly]
  passingErrors:
    - {method: NodePublishVolume, code: Aborted, message: 'volume pvc-1 target /target operation is already in progress, try again later'}
  lastingErrors:
    - {method: NodePublishVolume, code: Internal, message: 'Could not mount juicefs: wait for mount pvc-1 ready failed'}
k8s-csi-s3:
  habits: [noAttach, noBlock, fuse, remountMissingStage, ignoreReadonly, trustMount, trustCachedStat, refuseUnmounted]
  lastingErrors:
    - {method: NodeStageVolume, code: Unknown, message: Timeout waiting for mount}
longhorn:
  habits: [selfRepair, trustMount, remountDead]
  passingErrors:
    - {method: NodeStageVolume, code: InvalidArgument, message: volume pvc-1 hasn't been attached yet}
    - {method: NodeStageVolume, code: Aborted, message: volume pvc-1 is not ready for workloads}
  lastingErrors:
    - {method: NodeStageVolume, code: NotFound, message: volume pvc-1 not found}
lvm-localpv:
  habits: [noStage, noAttach, trustMount]
  lastingErrors:
    # A create ends only once the volume is ready, so this one has failed or is being deleted.
    - {method: NodePublishVolume, code: Internal, message: 'verifyMount: volume is not ready to be mounted'}
    - {method: NodePublishVolume, code: Internal, message: 'verifyMount: volume is owned by different node'}
mayastor:
  habits: [trustMount]
  passingErrors:
    - {method: NodeStageVolume, code: Aborted, message: 'Existing Csi operation is in progress for volume: 0001-a'}
    - {method: NodeStageVolume, code: Unavailable, message: 'Failed to stage volume 0001-a: device attach timeout'}
  lastingErrors:
    - {method: NodePublishVolume, code: InvalidArgument, message: 'Failed to publish volume 0001-a: no mount for staging path /stage'}
    - {method: CreateVolume, code: Aborted, message: Too many create volumes in progress}
mountpoint-s3:
  habits: [noStage, noAttach, noBlock, trustMount, remountDead, refresh, addReadonly]
  lastingErrors:
    - {method: NodePublishVolume, code: Internal, message: 'Could not mount "bucket" at "/target": Mountpoint Pod mp-1 failed: no such bucket'}
nfs:
  habits: [noStage, noAttach, noBlock, trustMount, remountDead, chmodAfterMount]
  habitErrors:
    chmodAfterMount: read-only file system
  lastingErrors:
    - {method: NodePublishVolume, code: Aborted, message: An operation with the given Volume ID server#share already exists}
    # The mount goes on, so a retry would start a second one.
    - {method: NodePublishVolume, code: Internal, message: 'mount volume server:/share to /target timeout after 110s'}
secrets-store:
  habits: [inline, trustMount, trustFreshTarget, undoFailedMount, refresh, requireReadonly]
  lastingErrors:
    - {method: NodePublishVolume, code: Unknown, message: 'failed to mount secrets store objects for pod default/web, err: error connecting to provider "vault"'}
smb:
  habits: [noAttach, noBlock, trustMount, bindUnchecked, dropDead]
  lastingErrors:
    # The driver has waited 20 s for the server, and would again.
    - {method: NodePublishVolume, code: Internal, message: 'Could not mount target "/target": readdirent /target: host is down'}
    - {method: NodeStageVolume, code: Aborted, message: An operation with the given Volume ID server/share already exists}
    - {method: NodeStageVolume, code: Internal, message: 'volume(v) mount "//server/share" on "/stage" failed with mount error(13): Permission denied'}
spiffe:
  habits: [inline, hostBind, requireReadonly, refuseMountFlags, trustMount]
  lastingErrors:
    - {method: NodePublishVolume, code: InvalidArgument, message: only ephemeral volumes are supported}
topolvm:
  habits: [noStage, noAttach, trustMount, chmodAfterMount]
  variants:
    before v0.33: [noStage, noAttach, trustMount, chmodAfterMount, deviceNode]
  habitErrors:
    chmodAfterMount: 'chmod 2777 failed: target=/target, error=chmod /target: read-only file system'
  lastingErrors:
    - {method: NodePublishVolume, code: NotFound, message: 'failed to find LV: 1234'}
vsphere:
  habits: [trustMount, addReadonly, bindUnchecked]
  variants:
    file volume: [noBlock, emptyStage, trustMount]
  passingErrors:
    - {method: NodePublishVolume, code: Aborted, message: 'NodePublishVolume failed: An operation with the given Volume ID 0001-a already exists'}
  lastingErrors:
    - {method: NodeStageVolume, code: NotFound, message: 'disk: 6000c29 not attached to node'}
