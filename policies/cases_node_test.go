package policies_test

import (
	"time"

	"github.com/csiward/csiward/plugins/policy"
)

func rollbackCases() []group {
	failed := after(publish, internal)
	return []group{{use: "rollback", cases: []row{
		{"a leftover is undone", with(failed, undoable), undo()},
		{"of a raw block target too", with(failed, undoable, block), undo()},
		{"of a stage too", after(stage, internal, undoable), undo()},
		{"after a refusal too", with(failed, undoable, code(invalid)), undo()},
		{"after a non-final code too", with(failed, undoable, code(unavailable)), undo()},
		{"of a lost call once its instance is gone", with(failed, undoable, code(unavailable), lost), undo()},
		{"of an earlier operation", before(publish, undoable), undo()},
		{"a clean start", before(publish), nothing()},
		{"an unsent call", with(failed, undoable, code(unavailable), unsent), nothing()},
		{"a first publish that left no target", failed, nothing()},
		{"a stage that left nothing visible", after(stage, internal), becomes(unavailable)},
		{"an unknown history", with(failed, unknown), becomes(unavailable)},
		{"a repeat", with(failed, repeat), becomes(unavailable)},
		{"a repeat that is not final", with(failed, repeat, code(exhausted)), nothing()},
		{"a refused stage", after(stage, notFound), nothing()},
		{"a refusal over an unrecorded mount", with(failed, repeat, leftover, code(notFound)), becomes(unavailable)},
		{"other arguments for a live mount", with(failed, repeat, leftover, code(exists)), nothing()},
		{"ALREADY_EXISTS over a first leftover", with(failed, leftover, code(exists)), becomes(unavailable)},
		{"an attach", after(attach, internal), nothing()},
		{"a mount in memory holds only what the attempt put there", with(failed, undoable, inMemory), undo().On(policy.Ground_PROOF)},
		{"at the next call too", before(publish, undoable, inMemory), undo().On(policy.Ground_PROOF)},
		{"an empty target with no record is left to kubelet", with(failed, unknown, bare), nothing()},
		{"but not a running pod's", with(failed, repeat, bare), becomes(unavailable)},
	}}, {use: "rollback", settings: `"fills": true`, cases: []row{
		{"any mount is worthless", with(failed, undoable, mounted), undo().On(policy.Ground_PROOF)},
	}}, {use: "rollback", settings: `"except": {"codes": ["Internal"], "message": "chmod"}`, cases: []row{
		{"an exception keeps its mount", with(failed, undoable, says("chmod failed")), policy.Report("except")},
		{"and its code", after(stage, internal, says("chmod failed")), nothing()},
		{"and its mount at the next call", before(publish, undoable, lastError("chmod failed")), nothing()},
		{"another error", with(failed, undoable, says("no space")), undo()},
		{"another error's leftover", before(publish, undoable, lastError("no space")), undo()},
	}}, {use: "rollback", blind: true, cases: []row{
		{"nothing proves a publish clean", failed, becomes(unavailable)},
		{"a refusal", with(failed, unknown, code(invalid)), nothing()},
	}}}
}

func readonlyCases() []group {
	setReadonly, addRO := &policy.Edits{Readonly: true}, &policy.Edits{AddMountFlags: []string{"ro"}}
	writable := after(publish, ok, readerOnly, edited(setReadonly), mounted)
	dirty := after(stage, internal, readerOnly, edited(addRO))
	unwritable := after(stage, internal, readerOnly, says("mount /dev/sdb: Read-only file system"))
	mayBeTheCause := &policy.Decision{Hint: "stageFlag: false"}
	retryWith := func(flag string) *policy.Decision {
		return again(&policy.Retry{Edit: &policy.Edits{AddMountFlags: []string{flag}}})
	}
	return []group{{use: "readonly", cases: []row{
		{"a writer", before(publish), nothing()},
		{"a stage", before(stage, readerOnly), edit(addRO)},
		{"a stage that has ro", before(stage, readerOnly, flags("ro")), nothing()},
		{"ro from an earlier policy", before(stage, readerOnly, edited(addRO)), nothing()},
		{"ro inside an entry", before(stage, readerOnly, flags("ro,noatime")), edit(addRO)},
		{"rw goes", before(stage, readerOnly, flags("ro", "noatime,rw")), edit(&policy.Edits{RemoveMountFlags: []string{"rw"}})},
		{"rw in a quoted value", before(stage, readerOnly, flags(`context="a,rw,b"`)), edit(addRO)},
		{"a raw block stage has no flags", before(stage, readerOnly, block), nothing()},
		{"a publish", before(publish, readerOnly), edit(setReadonly)},
		{"a raw block publish", before(publish, readerOnly, block), edit(setReadonly)},
		{"a publish that has readonly", before(publish, readerOnly, asksReadonly), nothing()},
		{"a repeat", before(publish, readerOnly, repeat), nothing()},
		{"a repeat whose mount is gone", before(publish, readerOnly, repeat, bare), edit(setReadonly)},
		{"an attach", before(attach, readerOnly, can("PUBLISH_READONLY")), edit(setReadonly)},
		{"an attach without the capability", before(attach, readerOnly), nothing()},
		{"came out writable", writable, policy.Fail(unmet, "/k/target writable")},
		{"a read-only mount", with(writable, func(e *policy.Event) { e.Facts.Target.Options = []string{"ro"} }), nothing()},
		{"a read-only superblock", with(writable, func(e *policy.Event) { e.Facts.Target.SuperOptions = []string{"ro"} }), nothing()},
		{"the caller asked itself", with(writable, asksReadonly), nothing()},
		{"raw block is not verified", with(writable, block), nothing()},
		{"predates the policy", with(writable, edited(nil)), policy.Report("left as it is")},
		{"succeeded before", with(writable, succeeded(time.Minute)), policy.Report("left as it is")},
		{"no mount evidence", with(writable, noEvidence), policy.Report("no mount")},
		{"a mount that is late", with(writable, unmounted), awaiting(5000, policy.Report("no mount"))},
		{"a repeat does not wait", with(writable, unmounted, succeeded(time.Minute)), policy.Report("no mount")},
		{"a refused stage", dirty, mayBeTheCause},
		{"a refused publish", after(publish, invalid, readerOnly, edited(setReadonly)), &policy.Decision{Hint: "bypass on --volume vol"}},
		{"refused as the caller sent it", after(publish, invalid, readerOnly, asksReadonly), nothing()},
	}}, {use: "readonly", settings: `"stageFlag": false, "settle": "0s"`, cases: []row{
		{"a stage keeps its flags", before(stage, readerOnly, flags("rw")), nothing()},
		{"a publish", before(publish, readerOnly), edit(setReadonly)},
		{"no wait", with(writable, unmounted), policy.Report("no mount")},
	}}, {use: "readonly", settings: `"when": "failed"`, cases: []row{
		{"a call goes as it came", before(stage, readerOnly), nothing()},
		{"and may come out writable", with(writable, edited(nil)), nothing()},
		{"a read-only disk", unwritable, again(&policy.Retry{Edit: addRO})},
		{"at a publish", after(publish, internal, readerOnly, says("is write-protected")), again(&policy.Retry{Edit: setReadonly})},
		{"never for a writer", after(stage, internal, says("read-only file system")), nothing()},
		{"only once", with(unwritable, edited(addRO)), nothing()},
		{"not for an error that may pass", after(stage, internal, readerOnly, says("token: permission denied")), nothing()},
		{"but for a device that cannot be written", after(stage, internal, readerOnly, says("mount /dev/sdb: permission denied")), again(&policy.Retry{Edit: addRO})},
		{"not for a busy backend", with(unwritable, code(unavailable)), nothing()},
		{"not for a stage in use", with(unwritable, repeat), nothing()},
		{"not where the mount has worked", with(unwritable, undoable, staged), nothing()},
		{"a bare directory goes first", after(publish, internal, readerOnly, says("EROFS"), undoable, bare),
			&policy.Decision{Undo: true, Retry: &policy.Retry{Edit: setReadonly}, Ground: policy.Ground_SUSPICION}},
	}}, {use: "readonly", blind: true, cases: []row{
		{"no verify", writable, nothing()},
	}}, {use: "readonly", settings: `"force": true, "skipJournal": true, "block": "reject"`, cases: []row{
		{"a writer's publish", before(publish), edit(setReadonly)},
		{"a writer's stage", before(stage), nothing()},
		{"a writer's attach", before(attach, can("PUBLISH_READONLY")), nothing()},
		{"forced and writable", after(publish, ok, edited(setReadonly), mounted), policy.Fail(unmet, "force")},
		{"raw block", before(publish, readerOnly, block), policy.Reject(unmet, "raw block")},
		{"raw block in use", before(publish, readerOnly, block, repeat), nothing()},
		{"a raw block stage", before(stage, readerOnly, block), nothing()},
		{"dirty ext4", dirty, retryWith("noload")},
		{"dirty XFS", with(dirty, fsType("XFS")), retryWith("norecovery")},
		{"another filesystem", with(dirty, fsType("btrfs")), mayBeTheCause},
		{"only once", with(dirty, flags("noload")), mayBeTheCause},
		{"never without ro", with(dirty, edited(nil)), nothing()},
		{"never for a writer", after(stage, internal, flags("ro")), nothing()},
		{"not for a busy backend", with(dirty, code(unavailable)), nothing()},
		{"not for a stage in use", with(dirty, repeat), nothing()},
	}}}
}

func republishCases() []group {
	refresh := before(publish, succeeded(time.Minute), mounted)
	failed := after(publish, internal, succeeded(time.Minute), mounted)
	masked := &policy.Decision{Answer: &policy.Answer{}, ReplaceError: &policy.Error{Code: unavailable}}
	return []group{{use: "republish", cases: []row{
		{"a failed refresh", failed, becomes(unavailable)},
		{"a failed repeat of a stage", after(stage, notFound, repeat), becomes(unavailable)},
		{"already not final", with(failed, code(aborted)), nothing()},
		{"a first publish", after(publish, internal), nothing()},
		{"ALREADY_EXISTS for other arguments", with(failed, code(exists), newArguments), nothing()},
		{"ALREADY_EXISTS for the same", with(failed, code(exists)), becomes(unavailable)},
		{"ALREADY_EXISTS with no record", after(publish, exists, repeat), becomes(unavailable)},
		{"every refresh is sent", refresh, nothing()},
	}}, {use: "republish", settings: `"onFailure": "succeed", "minInterval": "5m"`, cases: []row{
		{"a failed refresh", failed, masked},
		{"not final", with(failed, code(unavailable)), answer()},
		{"with a new token", with(failed, newSecrets), masked},
		{"at maxStale", with(failed, succeeded(10*time.Minute)), masked},
		{"past maxStale", with(failed, succeeded(10*time.Minute+time.Millisecond)), becomes(unavailable)},
		{"unmounted", with(failed, unmounted), becomes(unavailable)},
		{"other arguments", with(failed, newArguments), becomes(unavailable)},
		{"in doubt", with(failed, inDoubt), becomes(unavailable)},
		{"no record", after(publish, internal, repeat, mounted), becomes(unavailable)},
		{"a first publish", after(publish, internal, mounted), nothing()},
		{"absorbed", refresh, answer()},
		{"raw block absorbed", with(refresh, block), answer()},
		{"a stage absorbed", before(stage, succeeded(time.Minute), staged), answer()},
		{"a stage that mounts nothing", before(stage, succeeded(time.Minute), block), nothing()},
		{"at minInterval", with(refresh, succeeded(5*time.Minute)), nothing()},
		{"the clock went back", with(refresh, succeeded(-time.Minute)), nothing()},
		{"a new token", with(refresh, newSecrets), nothing()},
		{"new arguments", with(refresh, newArguments), nothing()},
		{"the mount is gone", with(refresh, unmounted), nothing()},
	}}}
}

func mountcheckCases() []group {
	const proof, suspicion = policy.Ground_PROOF, policy.Ground_SUSPICION
	published := after(publish, ok, mounted)
	left := func(e *policy.Event) {
		e.Facts.Stage = &policy.Stage{LeftMount: true, RestageAllowed: e.Phase == policy.Phase_BEFORE}
		e.Facts.Staging.ParentDevice = "8:1"
	}
	stageGone := before(publish, left)
	onNodeDisk := func(e *policy.Event) { e.Facts.Target.Device = "8:1" }
	at := func(path string) change { return func(e *policy.Event) { e.Facts.Target.MountPoint = path } }
	target := func(h policy.Health) change { return func(e *policy.Event) { e.Facts.Target.Health = h } }
	staging := func(h policy.Health) change { return func(e *policy.Event) { e.Facts.Staging.Health = h } }
	damage := func(d policy.Damage) change { return func(e *policy.Event) { e.Facts.Target.Damage = d } }
	fuse := func(e *policy.Event) { e.Facts.Target.FsType = "fuse.gcsfuse" }
	deviceNode := func(e *policy.Event) { e.Facts.Target = &policy.Mount{DeviceNode: true} }
	bareStage := func(root string) change {
		return func(e *policy.Event) {
			e.Facts.Staging, e.Facts.Target.Root = &policy.Mount{Empty: true, ParentDevice: "8:1"}, root
		}
	}
	usedByAPod := func(e *policy.Event) { e.Facts.LivePublishes = []string{"/k/a"} }
	noRestage := func(e *policy.Event) { e.Facts.Stage = &policy.Stage{LeftMount: true, RestageProblem: "it is in use"} }
	stale, hung, turnedReadOnly := policy.Health_STALE, policy.Health_HUNG, damage(policy.Damage_TURNED_READ_ONLY)
	return []group{{use: "mountcheck", cases: []row{
		{"a good publish", published, nothing()},
		{"not probed", with(published, target(policy.Health_NOT_PROBED)), nothing()},
		{"behind a symlink", with(published, at("/data/k/target")), nothing()},
		{"not a mount", with(published, unmounted), awaiting(5000, policy.Fail(unmet, "/k/target is not a mount"))},
		{"raw block, not a mount", with(published, unmounted, block), awaiting(5000, policy.Fail(unmet, "raise settle"))},
		{"raw block, a device node", with(published, deviceNode, block), nothing()},
		{"a device node for a filesystem", with(published, deviceNode), awaiting(5000, policy.Fail(unmet, "not a mount"))},
		{"a mount below only", with(published, at("/k/target/sub")), policy.Fail(unmet, "only /k/target/sub")},
		{"a mount below, of the same name", with(published, at("/k/target/target")), policy.Fail(unmet, "only")},
		{"on the node's disk", with(published, onNodeDisk), policy.Fail(unmet, "node's own filesystem")},
		{"a bind of the bare staging directory, with no record", with(published, onNodeDisk, bareStage("/var/k/stage")), policy.Fail(unmet, "/k/stage is gone").On(proof)},
		{"of another directory of the node", with(published, onNodeDisk, bareStage("/data/stage")), policy.Fail(unmet, "node's own filesystem")},
		{"raw block has no device to judge", with(published, onNodeDisk, block), nothing()},
		{"stale", with(published, target(stale)), policy.Fail(unmet, "stale").On(proof)},
		{"stale FUSE", with(published, fuse, target(stale)), policy.Fail(unmet, "stale").On(proof)},
		{"hung", with(published, target(hung)), policy.Fail(unmet, "does not answer").On(suspicion)},
		{"FUSE with no daemon yet", with(published, fuse, target(hung)), policy.Report("not answered yet")},
		{"a bind of hung FUSE", with(published, fuse, target(hung), func(e *policy.Event) { e.Facts.Target.MountedElsewhere = true }), policy.Fail(unmet, "raise probe").On(suspicion)},
		{"no mount evidence", with(published, noEvidence), policy.Report("not checked")},
		{"turned read-only", with(published, turnedReadOnly), policy.Fail(unmet, "has turned read-only").On(proof)},
		{"shut down", with(published, damage(policy.Damage_SHUT_DOWN)), policy.Fail(unmet, "has shut down").On(proof)},
		{"a reader takes it", with(published, turnedReadOnly, asksReadonly), policy.Report("turned read-only")},
		{"so does one by its flags", with(published, turnedReadOnly, flags("noatime,ro")), policy.Report("turned read-only")},
		{"a running writer keeps it", with(published, turnedReadOnly, succeeded(time.Minute)), policy.Report("turned read-only")},
		{"the driver may restore a stage that is gone", stageGone, nothing()},
		{"or stale", with(stageGone, staged, staging(stale)), nothing()},
		{"it has", with(published, left, staged), nothing()},
		{"it has bound the empty directory", with(published, left, onNodeDisk), policy.Fail(unmet, "/k/stage is gone; set restage: true").On(proof)},
		{"it has bound the stale mount", with(published, left, staged, staging(stale), target(stale)), policy.Fail(unmet, "/k/stage is stale").On(proof)},
		{"it has done without the stage", with(published, left), policy.Report("does not depend on it")},
		{"the driver has its say on a stage that hangs", with(stageGone, staged, staging(hung)), policy.Report("does not answer")},
		{"a live target is spared", with(stageGone, staged, staging(hung), mounted), nothing()},
		{"a stage that mounts nothing", after(stage, ok), nothing()},
		{"a clean unpublish", after(unpublish, ok, staged), nothing()},
		{"an unpublish that left a mount", after(unpublish, ok, mounted), policy.Fail(unavailable, "/k/target is still").On(suspicion)},
		{"an unstage that left a mount", after(unstage, ok, staged), policy.Fail(unavailable, "/k/stage is still").On(suspicion)},
		{"an unstage", before(unstage, staged), nothing()},
		{"an unstage under a publish", before(unstage, usedByAPod), policy.Reject(unavailable, "/k/a").On(suspicion)},
		{"a volume ID stays one word", with(published, turnedReadOnly, func(e *policy.Event) { e.Request.VolumeId = "a#b it's" }),
			policy.Fail(unmet, `--volume 'a#b it'\''s'`).On(proof)},
		{"nothing at all is proof", with(published, bare), awaiting(5000, policy.Fail(unmet, "not a mount").On(proof))},
	}}, {use: "mountcheck", settings: `"slow": "report"`, cases: []row{
		{"a slow target", with(published, target(hung)), policy.Report("does not answer")},
		{"a stale target still fails", with(published, target(stale)), policy.Fail(unmet, "stale").On(proof)},
	}}, {use: "mountcheck", settings: `"expect": "mount", "restage": true, "stage": "mount", "settle": "20s"`, cases: []row{
		{"a host directory", with(published, onNodeDisk, staged), nothing()},
		{"restage", stageGone, &policy.Decision{Restage: true}},
		{"of a stale mount", with(stageGone, staged, staging(stale)), &policy.Decision{Restage: true}},
		{"not of a sound one", with(stageGone, staged), nothing()},
		{"nor of one that cannot be seen", with(stageGone, noEvidence), nothing()},
		{"why it is not done", with(stageGone, noRestage), policy.Report("it is in use")},
		{"and in the error", with(published, left, noRestage, onNodeDisk), policy.Fail(unmet, "it is in use").On(proof)},
		{"a stage that mounted nothing", after(stage, ok), awaiting(20000, policy.Fail(unmet, "stage: any"))},
		{"a raw block stage", after(stage, ok, block), nothing()},
		{"a stage that mounted", after(stage, ok, staged), nothing()},
		{"a repeat under running pods", after(stage, ok, usedByAPod), policy.Report("nothing is mounted")},
	}}, {use: "mountcheck", settings: `"expect": "any", "probe": "0s"`, cases: []row{
		{"a plain directory", with(published, unmounted), nothing()},
		{"no probe of the target", with(published, target(stale)), nothing()},
		{"nor of the stage", with(stageGone, staged, staging(hung)), nothing()},
	}}}
}
