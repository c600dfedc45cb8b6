package policies_test

import "github.com/csiward/csiward/plugins/policy"

func finding(c policy.Condition) change {
	return func(e *policy.Event) { e.Facts.Finding = &policy.Finding{Condition: c, Cause: "the cause"} }
}

func watched(c policy.Condition) *policy.Event {
	return before(publish, finding(c), func(e *policy.Event) { e.Phase = policy.Phase_WATCH })
}

func healthCases() []group {
	answer := func(reply string) *policy.Decision { return &policy.Decision{Answer: &policy.Answer{ReplyJson: reply}} }
	uses := func(u *policy.Usage) change {
		return func(e *policy.Event) { e.Facts.Finding = &policy.Finding{Usage: u} }
	}
	const stats, health = policy.NodeGetVolumeStats, policy.NodeGetVolumeHealth
	return []group{
		{use: "health", cases: []row{
			{"reports a dead mount", watched(policy.Condition_DEAD), policy.Report("the cause; the pod needs a restart")},
			{"reports its return", watched(policy.Condition_WELL), policy.Report("well again")},
			{"answers for a sound mount", before(health, finding(policy.Condition_WELL)), answer(`{"volume_health":{"volume_id":"vol"}}`)},
			{"calls no volume well that it has not seen", before(health), policy.Reject(policy.Code_NOT_FOUND, "no mount or device")},
			{"calls a read-only filesystem degraded", before(health, finding(policy.Condition_READ_ONLY)),
				answer(`{"volume_health":{"volume_id":"vol","health_statuses":[{"status":"DEGRADED","reason":"FilesystemReadOnly","message":"the cause"}]}}`)},
			{"leaves stats to the driver", before(stats), nothing()},
		}},
		{use: "health", settings: `"evict": true, "stats": true`, cases: []row{
			{"evicts for a dead mount", watched(policy.Condition_DEAD), &policy.Decision{Evict: &policy.Evict{AfterMs: 30_000}}},
			{"only reports a hung one", watched(policy.Condition_UNRESPONSIVE), policy.Report("the cause")},
			{"gives a raw block volume's size", before(stats, uses(&policy.Usage{Bytes: 4096})),
				answer(`{"usage":[{"unit":"BYTES","total":"4096","used":"0","available":"0"}]}`)},
			{"keeps a boundless filesystem within CSI's numbers", before(stats, uses(&policy.Usage{Bytes: 1<<64 - 1, FreeBytes: 1<<64 - 1, Inodes: 1, FreeInodes: 2})),
				answer(`{"usage":[{"unit":"BYTES","total":"9223372036854775807","used":"0","available":"0"},{"unit":"INODES","total":"1","used":"0","available":"2"}]}`)},
			{"gives no figures for a sick mount", before(stats, finding(policy.Condition_DEAD)), answer(`{}`)},
		}},
	}
}
