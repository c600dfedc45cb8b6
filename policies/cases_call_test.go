package policies_test

import (
	"math"

	"github.com/csiward/csiward/plugins/policy"
)

func retryCases() []group {
	busy := after(attach, unavailable)
	deaths := func(all ...*policy.Death) change { return func(e *policy.Event) { e.Facts.Deaths = all } }
	ours := &policy.Death{Method: attach, Alone: true}
	return []group{{use: "retry", cases: []row{
		{"the first failure", busy, againIn(200)},
		{"doubles", with(busy, attempt(2)), againIn(400)},
		{"the last attempt", with(busy, attempt(3)), nothing()},
		{"jitter goes down to half", with(busy, random(200)), againIn(100)},
		{"the largest random", with(busy, random(math.MaxUint64)), againIn(200 - math.MaxInt64%101)},
		{"pending", with(busy, code(aborted)), againIn(200)},
		{"another code", with(busy, code(internal)), nothing()},
		{"lost", with(busy, lost), againIn(200)},
		{"one death", with(busy, lost, deaths(ours)), againIn(200)},
		{"two deaths", with(busy, lost, deaths(ours, ours)), &policy.Decision{Hint: "last two deaths"}},
		{"another's in between", with(busy, lost, deaths(ours, &policy.Death{}, ours)), &policy.Decision{Hint: "died while it ran"}},
		{"a death among other calls", with(busy, lost, deaths(&policy.Death{Method: attach})), &policy.Decision{Hint: "died while it ran"}},
		{"the driver's own error after a death", with(busy, deaths(&policy.Death{Method: attach})), againIn(200)},
		{"an OK in between", with(busy, lost, deaths(ours, &policy.Death{Method: attach, Recovered: true})), againIn(200)},
		{"unsent", with(busy, unsent), nothing()},
		{"just enough time", with(busy, timeLeft(201)), againIn(200)},
		{"no time", with(busy, timeLeft(200)), nothing()},
		{"a teardown", after(unpublish, unavailable), againIn(200)},
		{"a list", after(policy.ListVolumes, unavailable), againIn(200)},
		{"a bad list token", after(policy.ListVolumes, aborted), nothing()},
		{"a probe", after(policy.Probe, unavailable), nothing()},
	}}, {use: "retry", settings: `"attempts": 32, "codes": ["internal"], "message": "busy", "backoff": "10s"`, cases: []row{
		{"backoff lifts the default maxBackoff", after(stage, internal, says("disk busy")), againIn(10_000)},
		{"capped", after(stage, internal, says("disk busy"), attempt(31)), againIn(10_000)},
		{"another text", after(stage, internal, says("disk broken")), nothing()},
		{"another code", after(stage, unavailable, says("disk busy")), nothing()},
	}}}
}

func errorsCases() []group {
	full := after(attach, internal, says("no free slot"))
	return []group{{use: "errors", settings: `"rules": [
		{"methods": "ControllerPublishVolume", "codes": "Internal", "message": "slot", "to": "ResourceExhausted"},
		{"message": "leave it", "to": "Internal"},
		{"message": "not mounted", "to": "OK"},
		{"message": "quota", "to": "ResourceExhausted"},
		{"codes": "Internal", "to": "Unavailable"}]`, cases: []row{
		{"the first rule wins", full, policy.ReplaceError(exhausted, "rule 1")},
		{"another text", with(full, says("broken")), policy.ReplaceError(unavailable, "rule 5")},
		{"another method", after(policy.CreateVolume, internal, says("no free slot")), becomes(unavailable)},
		{"another code", with(full, code(notFound)), nothing()},
		{"the same code exempts", with(full, says("leave it")), nothing()},
		{"never made final", with(full, code(aborted), says("leave it")), policy.Report("must stay so")},
		{"exhausted is final for a create", after(policy.CreateVolume, aborted, says("quota")), policy.Report("must stay so")},
		{"and for no other call", after(attach, aborted, says("quota")), becomes(exhausted)},
		{"to OK", after(unpublish, internal, says("not mounted")), answer()},
		{"an attach is never OK", with(full, says("not mounted")), becomes(unavailable)},
		{"the broker's own error", after(unpublish, unavailable, says("not mounted"), lost), nothing()},
		{"a probe", after(policy.Probe, internal), nothing()},
	}}}
}

func deadlineCases() []group {
	outlive := func(ms int64) *policy.Decision { return &policy.Decision{Schedule: &policy.Schedule{OutliveMs: ms}} }
	return []group{{use: "deadline", cases: []row{
		{"a change", before(stage), outlive(1_800_000)},
		{"a teardown", before(detach), outlive(1_800_000)},
		{"volume stats", before(policy.NodeGetVolumeStats), outlive(1_800_000)},
		{"another read", before(policy.NodeGetInfo), nothing()},
	}}, {use: "deadline", settings: `"timeout": "90s"`, cases: []row{
		{"a change", before(policy.CreateVolume), outlive(90_000)},
	}}}
}

func limitsCases() []group {
	queued := func(priority int32, queues ...*policy.Queue) *policy.Decision {
		return &policy.Decision{Schedule: &policy.Schedule{Priority: priority, Queues: queues}}
	}
	all := &policy.Queue{Key: "all", Concurrency: 2, Reserved: 1, PerSecond: 0.5}
	perNode := &policy.Queue{Key: "node/old-1", Concurrency: 1}
	return []group{{use: "limits", settings: `"concurrency": 2, "perNode": 1, "perSecond": 0.5`, cases: []row{
		{"a publish", before(publish), queued(0, all)},
		{"teardown first", before(unpublish), queued(1, all)},
		{"an attach", before(attach), queued(0, all, perNode)},
		{"a probe", before(policy.Probe), nothing()},
		{"a read", before(policy.NodeGetVolumeStats), nothing()},
	}}, {use: "limits", settings: `"concurrency": 1`, cases: []row{
		{"the only slot is not reserved", before(attach), queued(0, &policy.Queue{Key: "all", Concurrency: 1})},
	}}, {use: "limits", settings: `"perNode": 1`, cases: []row{
		{"a detach", before(detach), queued(1, perNode)},
		{"a detach from every node", before(detach, node("")), nothing()},
	}}, {use: "limits", settings: `"cooldown": {"message": "throttled", "for": "30s"}`, cases: []row{
		{"calls join the queue that is paused", before(stage), queued(0, &policy.Queue{Key: "all"})},
		{"throttled", after(attach, internal, says("throttled")), &policy.Decision{Pause: &policy.Pause{Key: "all", ForMs: 30_000}}},
		{"another error", after(attach, internal), nothing()},
	}}}
}
