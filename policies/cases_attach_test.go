package policies_test

import (
	"fmt"
	"time"

	"github.com/csiward/csiward/plugins/policy"
)

func nodeidCases() []group {
	on := func(id string) *policy.Attachment { return &policy.Attachment{VolumeId: "vol", NodeId: id} }
	each := func(ids ...string) *policy.Decision {
		return again(&policy.Retry{SendEach: &policy.SendEach{NodeIds: ids}})
	}
	reports := func(r *policy.Reported) change { return func(e *policy.Event) { e.Facts.Reported = r } }
	refused := after(detach, invalid, node(""), recorded(on("a"), on("old-1")))
	deleted := after(detach, notFound, node("a"), says("no such machine"))
	former := func(f *policy.FormerNode) change { return func(e *policy.Event) { e.Facts.Attachments.FormerNode = f } }
	going := func(id string) *policy.Attachment {
		return &policy.Attachment{VolumeId: "vol", NodeId: id, NodeName: "n", Deleting: true}
	}
	under := func(tolerate []policy.Code, ids ...string) *policy.Decision {
		return &policy.Decision{SendEach: &policy.SendEach{NodeIds: ids, Tolerate: tolerate}}
	}
	unknownID := []policy.Code{notFound}
	proof := former(&policy.FormerNode{Name: "n", NodeIds: []string{"old-2"}})
	recreated := before(detach, node("b"), recorded(going("old-2")), proof)
	// The attacher has repeated its attach on the new machine, so both may hold the volume.
	repeated := after(detach, ok, node("b"), recorded(going("b"), going("old-2")), proof)
	alone := again(&policy.Retry{SendEach: under(unknownID, "b").SendEach})
	var crowd []*policy.Attachment
	for i := range 65 {
		crowd = append(crowd, on(fmt.Sprint(i)))
	}
	return []group{{use: "nodeid", cases: []row{
		{"an empty ID goes as sent", before(detach, node("")), nothing()},
		{"an empty ID refused", refused, each("a", "old-1")},
		{"as it was attached", with(refused, recorded(&policy.Attachment{NodeId: "a", AttachedAs: "b"})), each("b")},
		{"none recorded", with(refused, recorded()), nothing()},
		{"too many recorded", with(refused, recorded(crowd...)), policy.Report("65 nodes")},
		{"another error", with(refused, code(internal)), nothing()},
		{"only once", with(refused, answered("a", invalid, "")), nothing()},
		{"another node is never substituted", with(refused, node("b")), nothing()},
		{"not found stands", deleted, nothing()},
		{"an attach", after(attach, notFound), nothing()},
		{"a re-created node", recreated, under(unknownID, "b", "old-2")},
		{"beside a live attachment", with(recreated, recorded(on("c"), going("old-2"))), under(unknownID, "b", "old-2")},
		{"beside another that is being deleted", with(recreated, recorded(going("c"), going("old-2"))), under(unknownID, "b", "old-2")},
		{"being deleted is no proof", with(recreated, former(nil)), nothing()},
		{"in doubt", with(recreated, former(&policy.FormerNode{Doubt: "two at once"})), policy.Report("two at once")},
		{"not yet seen", with(recreated, former(&policy.FormerNode{Pending: true})), policy.Reject(unavailable, "try again")},
		{"a live node was attached as the former ID", with(recreated, recorded(going("old-2"), &policy.Attachment{NodeId: "c", AttachedAs: "old-2"})), policy.Report("may still use")},
		{"attached under both", with(recreated, recorded(going("b"), going("old-2"))), under(nil, "b", "old-2")},
		{"and the former is unknown", with(repeated, answered("b", ok, ""), answered("old-2", notFound, "")), alone},
		{"and its own fails", with(repeated, answered("b", notFound, ""), answered("old-2", ok, "")), alone},
		{"and fails again", with(repeated, answered("b", notFound, "")), nothing()},
		{"and the former fails", with(repeated, answered("b", ok, ""), answered("old-2", internal, "")), nothing()},
	}}, {use: "nodeid", settings: `"gone": {"codes": "NotFound", "message": "no such machine"}, "aliases": [
		{"from": "old-0", "to": "$0"}, {"from": "old-(\\d+?)", "to": "i-${1}x"}, {"from": "(z?)", "to": "y$1"}]`, cases: []row{
		{"an attach under the alias", after(attach, notFound), again(&policy.Retry{Edit: &policy.Edits{NodeId: "i-1x"}})},
		{"the longest match", after(attach, notFound, node("old-12")), again(&policy.Retry{Edit: &policy.Edits{NodeId: "i-12x"}})},
		{"only once", after(attach, notFound, edited(&policy.Edits{NodeId: "i-1x"})), nothing()},
		{"another code", after(attach, internal), nothing()},
		{"a part of the ID is no match", after(attach, notFound, node("old-1b")), nothing()},
		{"the first alias counts", after(attach, notFound, node("old-0")), nothing()},
		{"a detach under both", before(detach), &policy.Decision{SendEach: &policy.SendEach{NodeIds: []string{"old-1", "i-1x"}, Tolerate: []policy.Code{notFound}}}},
		{"a detach with no alias", before(detach, node("a")), nothing()},
		{"an empty ID has no alias", before(detach, node("")), nothing()},
		{"a recorded ID gives way to its alias", with(refused, answered("a", ok, ""), answered("old-1", notFound, "")), each("a", "i-1x")},
		{"and only once", with(refused, answered("a", ok, ""), answered("i-1x", notFound, "")), nothing()},
		{"a former ID's alias", recreated, under(unknownID, "b", "old-2", "i-2x")},
		{"which is the requested ID", with(recreated, node("i-2x")), under(unknownID, "i-2x", "old-2")},
		{"which is a live node", with(recreated, recorded(on("i-2x"), going("old-2"))), policy.Report("may still use")},
		{"a doubt leaves the alias", before(detach, former(&policy.FormerNode{Doubt: "two"})), under(unknownID, "old-1", "i-1x")},
		{"a former ID that is still reported", after(detach, ok, node("b"), answered("b", ok, ""), answered("c", notFound, "no such machine"),
			reports(&policy.Reported{NodeIds: []string{"c"}})), policy.Report("still reports")},
		{"gone", deleted, answer()},
		{"throttled", with(deleted, says("rate limit")), nothing()},
		{"the broker's own error", with(deleted, lost), nothing()},
		{"gone, and attached elsewhere", with(deleted, reports(&policy.Reported{NodeIds: []string{"b"}})), answer()},
		{"still reported", with(deleted, reports(&policy.Reported{NodeIds: []string{"a"}})), policy.Report("still reports")},
		{"still reported under the alias", with(deleted, node("old-1"), reports(&policy.Reported{NodeIds: []string{"i-1x"}})), policy.Report("still reports")},
		{"the report failed", with(deleted, reports(&policy.Reported{Failed: true})), policy.Report("failed to say")},
		{"unknown, and the alias gone", after(detach, ok, answered("old-1", notFound, "bad ID"), answered("i-1x", notFound, "no such machine")), answer()},
		{"gone, and the alias throttled", after(detach, ok, answered("old-1", notFound, "no such machine"), answered("i-1x", notFound, "rate limit")), nothing()},
		{"both unknown", after(detach, ok, answered("old-1", notFound, ""), answered("i-1x", notFound, "")), nothing()},
		{"one of every node gone", with(refused, answered("a", notFound, "no such machine"), answered("old-1", ok, "")), answer()},
		{"one gone, one failed", with(refused, answered("old-1", internal, ""), answered("a", notFound, "no such machine")), nothing()},
	}}}
}

func attachmentsCases() []group {
	const attaches, lists, listsNodes = "PUBLISH_UNPUBLISH_VOLUME", "LIST_VOLUMES", "LIST_VOLUMES_PUBLISHED_NODES"
	adds := func(names ...string) *policy.Decision {
		return &policy.Decision{EditReply: &policy.ReplyEdits{AddCapabilities: names}}
	}
	confirmed := func(volume, id string, ago time.Duration) *policy.Attachment {
		return &policy.Attachment{VolumeId: volume, NodeId: id, AttachedAs: "alias", ConfirmedMs: nowMs - ago.Milliseconds()}
	}
	page := func(volumes ...*policy.ListedVolume) *policy.Decision {
		return &policy.Decision{Answer: &policy.Answer{Volumes: volumes}}
	}
	volume := func(id string, nodes ...string) *policy.ListedVolume {
		return &policy.ListedVolume{VolumeId: id, PublishedNodeIds: nodes}
	}
	capabilities, list := after(policy.ControllerGetCapabilities, ok, can(attaches)), before(policy.ListVolumes, can(attaches))
	inCluster := &policy.Attachment{VolumeId: "v", NodeId: "a", Attached: true}
	firstListed := func(ago time.Duration) change {
		return func(e *policy.Event) { e.Facts.Attachments.FirstListingMs = nowMs - ago.Milliseconds() }
	}
	twoDue := with(list, recorded(confirmed("v", "a", time.Hour), confirmed("w", "a", time.Hour)))
	failed := func(volume string) *policy.Attachment {
		return &policy.Attachment{VolumeId: volume, NodeId: "a", Attached: true, ConfirmedMs: nowMs - 2000, MountFailedMs: nowMs - 1000}
	}
	const midway = 11*time.Minute + 15*time.Second
	return []group{{use: "attachments", cases: []row{
		{"advertises", capabilities, adds(lists, listsNodes)},
		{"only what is missing", with(capabilities, can(attaches, lists)), adds(listsNodes)},
		{"the driver lists nodes", with(capabilities, can(attaches, lists, listsNodes)), nothing()},
		{"the driver cannot attach", with(capabilities, can(lists)), nothing()},
		{"the driver's own list", with(list, can(attaches, lists, listsNodes)), nothing()},
		{"a list with conditions", with(list, can(attaches, lists, "11")), nothing()},
		{"which is reported", with(capabilities, can(attaches, lists, "11")), policy.Report("volume conditions")},
		{"conditions without a list", with(capabilities, can(attaches, "11")), adds(lists, listsNodes)},
		{"an empty journal", list, page()},
		{"attached before the start", with(list, recorded(inCluster), firstListed(0)), page(volume("v", "a"))},
		{"and due within a period", with(list, recorded(inCluster), firstListed(10*time.Minute)), page(volume("v"))},
		{"by volume", with(list, recorded(confirmed("v", "a", 0), confirmed("v", "b", 10*time.Minute), confirmed("w", "a", 0))), page(volume("v", "a", "b"), volume("w", "a"))},
		{"due", with(list, recorded(confirmed("v", "a", 751*time.Second))), page(volume("v"))},
		{"never confirmed", with(list, recorded(&policy.Attachment{VolumeId: "v", NodeId: "a"})), page(volume("v"))},
		{"volumes fall due apart", with(list, recorded(confirmed("vol-0", "a", midway), confirmed("vol-8", "a", midway))), page(volume("vol-0"), volume("vol-8", "a"))},
		{"more pages", with(list, func(e *policy.Event) { e.Facts.Attachments.NextToken = "t" }), &policy.Decision{Answer: &policy.Answer{NextToken: "t"}}},
		{"a bad token", with(list, func(e *policy.Event) { e.Facts.Attachments.BadToken = true }), policy.Reject(aborted, "token")},
		{"a negative page size", with(list, func(e *policy.Event) { e.Request.MaxEntries = -1 }), policy.Reject(invalid, "max_entries")},
	}}, {use: "attachments", settings: `"reassertEvery": "1s", "perListing": 1`, cases: []row{
		{"one a listing", twoDue, page(volume("v"), volume("w", "a"))},
		{"and not always the same", with(twoDue, random(1)), page(volume("v", "a"), volume("w"))},
		{"due sooner", with(list, recorded(confirmed("v", "a", 2*time.Second))), page(volume("v"))},
		{"a waiting pod goes first", with(list, recorded(confirmed("v", "a", time.Hour), failed("w"))), page(volume("v", "a"), volume("w"))},
	}}, {use: "attachments", settings: `"perListing": 2`, cases: []row{
		{"waiting pods take what there is", with(list, recorded(failed("u"), failed("v"), failed("w"))), page(volume("u"), volume("v"), volume("w", "a"))},
		{"but leave the others half", with(list, recorded(failed("u"), failed("v"), confirmed("w", "a", time.Hour))), page(volume("u"), volume("v", "a"), volume("w"))},
	}}}
}

func attachlimitCases() []group {
	states := func(n int64) *policy.Event {
		return after(policy.NodeGetInfo, ok, func(e *policy.Event) { e.Outcome.Reply = &policy.Reply{MaxVolumesPerNode: n} })
	}
	limit := func(n int64) *policy.Decision {
		return &policy.Decision{EditReply: &policy.ReplyEdits{MaxVolumesPerNode: n}}
	}
	return []group{{use: "attachlimit", settings: `"max": 20, "reserve": 2`, cases: []row{
		{"capped", states(39), limit(20)},
		{"reduced", states(21), limit(19)},
		{"never 0", states(2), limit(1)},
		{"already 1", states(1), nothing()},
		{"unlimited", states(0), limit(20)},
	}}, {use: "attachlimit", settings: `"reserve": 2`, cases: []row{
		{"reduced", states(39), limit(37)},
		{"unlimited", states(0), policy.Report("set max")},
	}}}
}
