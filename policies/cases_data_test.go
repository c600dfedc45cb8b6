package policies_test

import (
	"time"

	"github.com/csiward/csiward/plugins/policy"
)

// These hold the runtimes to one another. Each policy's cases.yaml follows it over several calls.

func noted(key string, n *policy.Note) change {
	return func(e *policy.Event) { e.Facts.Notes = &policy.Notes{Volume: map[string]*policy.Note{key: n}} }
}

func onDisk(d *policy.Disk) change { return func(e *policy.Event) { e.Facts.Disk = d } }

func noting(d *policy.Decision, changes ...*policy.NoteChange) *policy.Decision {
	d.Notes = changes
	return d
}

func holdCases() []group {
	held := noted(policy.HeldKey, &policy.Note{Text: "it crashed", ExpiresMs: nowMs + 60_000})
	died := func(e *policy.Event) { e.Facts.Deaths = []*policy.Death{{Method: stage, AtMs: nowMs - 1000}} }
	waiting := func(e *policy.Event) {
		e.Facts.Notes.Volume["wait"] = &policy.Note{Text: stage, Number: 60_000, SetMs: nowMs}
	}
	oddID := func(e *policy.Event) { e.Request.VolumeId = "a b;c" }
	return []group{{use: "hold", settings: `"codes": "Internal"`, cases: []row{
		{"a sound volume", before(stage), nothing()},
		{"held", before(stage, held), policy.Reject(unavailable, "held for another 1m0s: it crashed")},
		{"the command is safe to paste", before(attach, held, oddID), policy.Reject(unavailable, "csiward release 'a b;c'")},
		{"in use", before(publish, held, repeat), nothing()},
		{"a teardown", before(unstage, held), nothing()},
		{"a suspect", before(stage, died), &policy.Decision{
			Ground: policy.Ground_SUSPICION, Schedule: &policy.Schedule{Queues: []*policy.Queue{{Key: "suspects", Concurrency: 1, SlotMs: 30_000}}},
		}},
		{"held for deaths", before(stage, held, waiting), noting(policy.Reject(unavailable, "it crashed").On(policy.Ground_PROOF),
			&policy.NoteChange{Key: "wait", Text: stage, Number: 60_000, KeepMs: (61 * time.Minute).Milliseconds()})},
		{"the first error", after(stage, internal), policy.Remember(&policy.NoteChange{Key: "errors", Number: 1, KeepMs: time.Hour.Milliseconds()})},
		{"an OK", after(stage, ok, noted("errors", &policy.Note{Number: 2})), policy.Remember(policy.ClearNote("errors"))},
	}}}
}

func diskcheckCases() []group {
	taken := onDisk(&policy.Disk{Device: "8:16", OtherVolumeId: "other"})
	const fault = "the driver mounted device 8:16, which already backs volume other"
	refused := noting(policy.Fail(unavailable, fault).On(policy.Ground_PROOF),
		&policy.NoteChange{Key: "refused/347e930ca765ab2d", Shared: true, KeepMs: (30 * 24 * time.Hour).Milliseconds()})
	named := func(e *policy.Event) { e.Request.PublishContext = map[string]string{"device": "/dev/sdb"} }
	waits := &policy.Decision{Schedule: &policy.Schedule{AwaitDevice: "/dev/sdb", AwaitDeviceMs: 30_000}, Ground: policy.Ground_SUSPICION}
	return []group{{use: "diskcheck", settings: `"deviceKey": "device"`, cases: []row{
		{"its own disk", after(stage, ok, onDisk(&policy.Disk{Device: "8:16", Accepted: true})), nothing()},
		{"another's", after(stage, ok, taken), refused},
		{"another's, raw", after(publish, ok, block, taken), refused},
		{"in use", after(stage, ok, taken, repeat), policy.Report("left as it is")},
		{"a stage waits", before(stage, named), waits},
		{"a raw publish waits", before(publish, named, block), waits},
		{"a bind of the stage does not", before(publish, named), nothing()},
	}}}
}

func confirmCases() []group {
	on := func(nodes ...string) change {
		return func(e *policy.Event) { e.Facts.Reported = &policy.Reported{NodeIds: nodes} }
	}
	expanded := after(policy.NodeExpandVolume, ok, noted("size", &policy.Note{Number: 1 << 30}), func(e *policy.Event) { e.Request.RequiredBytes = 2 << 30 })
	first := func(key string) *policy.NoteChange { return policy.SetNote(key, "", 20*time.Minute) }
	return []group{{use: "confirm", cases: []row{
		{"no report", after(detach, ok), nothing()},
		{"still there", after(detach, ok, node(""), on("a")), policy.Fail(unavailable, "volume on a").On(policy.Ground_SUSPICION)},
		{"not grown", with(expanded, onDisk(&policy.Disk{SizeBytes: 1 << 30})), policy.Fail(unavailable, "1024 MiB of the 2048").On(policy.Ground_SUSPICION)},
		{"grown", with(expanded, onDisk(&policy.Disk{SizeBytes: 2 << 30})), policy.Remember(policy.ClearNote("size"), policy.ClearNote("expand"))},
	}}, {use: "confirm", settings: `"for": "5m"`, cases: []row{
		{"still there", after(detach, ok, node(""), on("a")), noting(policy.Fail(unavailable, "volume on a"), first("detach/cbf29ce484222325"))},
	}}}
}

func listsCases() []group {
	return []group{{use: "lists", cases: []row{
		{"a listing", before(policy.ListVolumes), &policy.Decision{Schedule: &policy.Schedule{OutliveMs: 300_000, KeepReplyMs: 120_000, PageBytes: 4 << 20}}},
		{"another call", before(attach), nothing()},
	}}}
}
