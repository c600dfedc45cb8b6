package scenario

import (
	"fmt"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/driver"
	"github.com/csiward/csiward/conformance/internal/harness"
)

// All returns every scenario, grouped by policy.
func All() []Scenario {
	const gone = `{gone: {codes: [NotFound], message: "instance .* not found"}}`
	ext4, xfs := disk{"ext4", 16 << 20, "noload"}, disk{"xfs", 300 << 20, "norecovery"}
	old := harness.DriverSpec{Instance: "old"}
	return []Scenario{
		{
			Name: "publish-fails-to-fill", Policy: "rollback", play: publishFailsToFill,
			Fault: "Publish mounts a tmpfs, fails to fill it, and takes the mount for finished next time",
		},
		{
			Name: "stage-fails-resize", Policy: "rollback", play: stageFailsResize,
			Fault: "Stage mounts, fails a resize, and takes the mount for finished next time",
		},
		{
			Name: "block-fails-after-bind", Policy: "rollback", play: blockFailsAfterBind, needs: []need{loopDevices},
			Fault: "Publish binds a raw block device, fails to fill it, and takes it for finished next time",
		},
		{
			Name: "repeat-fails-on-live-pod", Policy: "rollback", play: repeatFailsOnLivePod,
			Fault: "kubelet restarts and repeats a live publish, which fails; the journal is empty",
		},
		{
			Name: "attach-blips", Policy: "retry", Settings: "{attempts: 8, backoff: 150ms, maxBackoff: 150ms}", play: attachBlips,
			Fault: "Attach answers UNAVAILABLE twice",
		},
		{
			Name: "outage", Policy: "retry", Settings: "{attempts: 3, backoff: 1ms}", play: outage,
			Fault: "Every call fails; without the broker, the callers make the three attempts themselves",
		},
		mkfsScenario(ext4), dirtyJournalScenario(ext4), mkfsScenario(xfs), dirtyJournalScenario(xfs),
		{
			Name: "mkfs-on-writable-disk", Policy: "readonly", needs: diskFilesystem(ext4.fsType),
			Fault: "The driver tries mkfs on a reader-only volume whose device allows writes",
			play:  func(t *trial) Outcome { return mkfsOnSnapshot(t, ext4, caller.ReadWriteOnce) },
		},
		{
			Name: "reader-can-write", Policy: "readonly", play: readerCanWrite,
			Fault: "A reader-only publish comes with readonly=false",
		},
		{
			Name: "readonly-ignored", Policy: "readonly", play: readonlyIgnored,
			Fault: "The driver ignores readonly",
		},
		{
			Name: "refresh-fails-once", Policy: "republish", play: refreshFailsOnce,
			Fault: "A refresh of a live volume fails with a final code, and the driver cleans up",
		},
		{
			Name: "refreshes-cost-calls", Policy: "republish", Settings: "{minInterval: 10m}", play: refreshesCostCalls,
			Fault: "Every republish costs backend calls",
		},
		{
			Name: "refreshes-starve-pods", Policy: "republish", Settings: "{onFailure: succeed}", play: refreshesStarvePods, metrics: true,
			Fault: "Failing refreshes use up the volume's back-off, which new pods share",
		},
		{
			Name: "machine-deleted", Policy: "nodeid", Settings: gone, play: machineDeleted,
			Fault: `The machine is deleted, and detach says "not found" for ever`,
		},
		{
			Name: "node-id-changed", Policy: "nodeid", Settings: `{aliases: [{from: "^zone-a/(.+)$", to: "$1"}]}`, play: nodeIDChanged,
			Fault: "An upgraded driver no longer accepts the old node ID",
		},
		{
			Name: "detach-without-node", Policy: "nodeid", play: detachWithoutNode,
			Fault: "A detach comes with no node ID, and the driver refuses it",
		},
		{
			Name: "detach-for-other-node", Policy: "nodeid", Settings: gone, play: detachForOtherNode,
			Fault: "Attach to B fails while A uses the disk; a detach for B follows, and B is gone",
		},
		{
			Name: "detached-behind-back", Policy: "attachments", Settings: fmt.Sprintf("{reassertEvery: %s}", reassertEvery),
			Fault:  "A disk is detached behind the cluster's back, and the driver cannot list",
			driver: harness.DriverSpec{Flags: []string{"--without", "LIST_VOLUMES,LIST_VOLUMES_PUBLISHED_NODES,GET_VOLUME"}},
			play:   detachedBehindBack,
		},
		{
			Name: "attach-limit-too-high", Policy: "attachlimit", Settings: "{reserve: 3}",
			Fault:  "The driver says that a node takes 8 disks, and it takes 5",
			driver: harness.DriverSpec{Flags: []string{"--max-volumes", "8"}},
			play:   attachLimitTooHigh,
		},
		{
			Name: "full-node-miscoded", Policy: "errors", play: fullNodeMiscoded,
			Settings: `{rules: [{methods: [ControllerPublishVolume], codes: [Internal], message: "no free slot", to: ResourceExhausted}]}`,
			Fault:    "A full node comes back as INTERNAL",
		},
		{
			Name: "create-gives-up-early", Policy: "errors", play: createGivesUpEarly,
			Settings: `{rules: [{methods: [CreateVolume], message: "still creating", to: Unavailable}]}`,
			Fault:    "CreateVolume answers a final code while the backend still works",
		},
		{
			Name: "slow-format-restarts", Policy: "deadline", play: slowFormatRestarts,
			Fault: "A format takes three caller deadlines, and restarts each time",
		},
		{
			Name: "detach-cut-off", Policy: "deadline", play: detachCutOff,
			Fault: "A detach is cut off by the deadline, and the delete then finds the disk in use",
		},
		{
			Name: "call-hangs", Policy: "deadline", play: callHangs,
			Fault: "A call hangs for good, and each repeat gets ABORTED",
		},
		{
			Name: "one-action-per-machine", Policy: "limits", Settings: "{perNode: 1}", play: oneActionPerMachine,
			Fault: "The cloud takes one action per machine at a time",
		},
		{
			Name: "burst-exhausts-memory", Policy: "limits", Settings: fmt.Sprintf("{concurrency: %d}", maxPublishes), play: burstExhaustsMemory,
			Fault: "A burst of mounts exhausts the driver's memory",
		},
		{
			Name: "empty-staging-bound", Policy: "mountcheck", play: emptyStagingBound,
			Fault: "The staged mount is gone, as after a reboot, and the driver binds the empty directory",
		},
		{
			Name: "mount-not-propagated", Policy: "mountcheck", play: mountNotPropagated,
			Fault:  "The driver mounts only in its own namespace",
			driver: harness.DriverSpec{Propagation: harness.None},
		},
		{
			Name: "fuse-daemon-dead", Policy: "mountcheck", play: fuseDaemonDead, needs: []need{fuseDevice},
			Fault: "A FUSE daemon has died, and new pods get the dead mount",
		},
		{
			Name: "fuse-daemon-hung", Policy: "mountcheck", play: fuseDaemonHung, needs: []need{fuseDevice},
			Fault: "A FUSE daemon hangs, and new pods get the hung mount",
		},
		{
			Name: "filesystem-aborts", Policy: "health", Settings: "{every: 1s}", play: filesystemAborts, needs: diskFilesystem("ext4"),
			Fault: "ext4 gives up under a running pod, and no call fails",
		},
		{
			Name: "daemon-dies-under-pod", Policy: "health", Settings: "{every: 1s}", play: daemonDiesUnderPod, needs: []need{fuseDevice},
			Fault: "A FUSE daemon dies under a running pod, and no call fails",
		},
		{
			Name: "no-usage-figures", Policy: "health", Settings: "{stats: true}", play: noUsageFigures,
			Fault:  "The driver gives no usage figures",
			driver: harness.DriverSpec{Flags: []string{"--without=GET_VOLUME_STATS"}},
		},
		{
			Name: "one-lun-twice", Policy: "diskcheck", needs: diskFilesystem("ext4"),
			Fault: "Two volumes get one LUN, so both stages mount one disk",
			play:  func(t *trial) Outcome { return oneLUNTwice(t, caller.Volume{FsType: "ext4"}) },
		},
		{
			Name: "one-lun-twice-block", Policy: "diskcheck", needs: []need{loopDevices},
			Fault: "Two raw block volumes get one LUN",
			play:  func(t *trial) Outcome { return oneLUNTwice(t, caller.Volume{Block: true}) },
		},
		{
			Name: "device-not-ready", Policy: "diskcheck", Settings: "{deviceKey: " + driver.DeviceKey + "}", needs: diskFilesystem("ext4"),
			Fault: "A disk becomes ready between the driver's look for a filesystem and its mkfs",
			play:  deviceNotReady,
		},
		{
			Name: "volume-crashes-driver", Policy: "hold", play: volumeCrashesDriver,
			Fault: "One volume's fsck runs the driver out of memory, each time that kubelet repeats its stage",
		},
		{
			Name: "restore-restarts", Policy: "hold", Settings: "{codes: [DeadlineExceeded]}", play: restoreRestarts,
			Fault: "The driver abandons a long restore with its caller, and begins another copy at each repeat",
		},
		{
			Name: "detach-does-nothing", Policy: "confirm", play: detachDoesNothing,
			Fault: "A detach answers OK, and the disk stays on the old node",
		},
		{
			Name: "expand-too-early", Policy: "confirm", needs: diskFilesystem("xfs"), play: expandTooEarly,
			Fault: "The driver grows a filesystem before the node has seen the larger disk, and answers OK",
		},
		{
			Name: "list-too-large", Policy: "lists", play: listTooLarge,
			Fault: "One unpaged list exceeds the 4 MiB that its caller takes",
		},
		{
			Name: "list-too-slow", Policy: "lists", play: listTooSlow,
			Fault: "A list takes longer than its caller waits, so a lost attachment is never noticed",
		},
		{
			Name: "old-removes-new-socket", Policy: instances, driver: old, play: oldRemovesNewSocket,
			Fault: "In a rolling update the old instance exits, and removes the socket that the new one has made",
		},
		{
			Name: "new-instance-dies", Policy: instances, driver: old, play: newInstanceDies,
			Fault: "In a rolling update the new instance takes the socket over, and dies",
		},
	}
}

func mkfsScenario(d disk) Scenario {
	return Scenario{
		Name: "mkfs-on-snapshot-" + d.fsType, Policy: "readonly", needs: diskFilesystem(d.fsType),
		Fault: "A reader-only volume restored from a snapshot is staged read-write, and the driver tries mkfs",
		play:  func(t *trial) Outcome { return mkfsOnSnapshot(t, d, caller.ReadOnlyMany) },
	}
}

func dirtyJournalScenario(d disk) Scenario {
	return Scenario{
		Name: "dirty-journal-" + d.fsType, Policy: "readonly", Settings: "{skipJournal: true}", needs: diskFilesystem(d.fsType),
		Fault: "A reader-only volume comes from the snapshot of a mounted filesystem",
		play:  func(t *trial) Outcome { return dirtyJournal(t, d) },
	}
}
