package health

import (
	"encoding/json"
	"slices"

	"github.com/csiward/csiward/plugins/policy"
)

// The node capabilities that the policy supplies.
const getHealth, getStats = "GET_VOLUME_HEALTH", "GET_VOLUME_STATS"

func (p *health) advertise(e *policy.Event) *policy.Decision {
	lacking := []string{getHealth}
	if p.stats {
		lacking = append(lacking, getStats)
	}
	lacking = slices.DeleteFunc(lacking, func(name string) bool { return slices.Contains(e.GetOutcome().GetReply().GetCapabilities(), name) })
	if len(lacking) == 0 {
		return nil
	}
	return &policy.Decision{EditReply: &policy.ReplyEdits{AddCapabilities: lacking}, Reason: "the broker answers what the driver cannot"}
}

// answer keeps a call from a driver that has not the capability for it. Some such drivers crash on it.
func answer(e *policy.Event) *policy.Decision {
	f, capability := e.GetFacts().GetFinding(), getStats
	if e.GetMethod() == policy.NodeGetVolumeHealth {
		capability = getHealth
	}
	switch {
	case slices.Contains(e.GetDriver().GetNodeCapabilities(), capability):
		return nil
	case e.GetMethod() == policy.NodeGetVolumeHealth && f == nil:
		// After an error kubelet keeps what it last heard, and asks again.
		return policy.Reject(policy.Code_NOT_FOUND, "the broker finds no mount or device of the volume that it can ask now")
	case e.GetMethod() == policy.NodeGetVolumeHealth:
		return reply(healthOf(e.GetRequest().GetVolumeId(), f))
	case f.GetUsage() != nil:
		return reply(statsOf(f.GetUsage()))
	default:
		return reply(statsReply{}) // a sick mount, or a plain directory of the node's own disk
	}
}

// These are the CSI replies, in protobuf's JSON form.
type (
	healthReply struct {
		Health struct {
			VolumeID string   `json:"volume_id"`
			Statuses []status `json:"health_statuses,omitempty"`
		} `json:"volume_health"`
	}
	status struct {
		Status  string `json:"status"`
		Reason  string `json:"reason"`
		Message string `json:"message"`
	}
	statsReply struct {
		Usage []usage `json:"usage,omitempty"`
	}
	usage struct {
		Unit      string `json:"unit"`
		Total     uint64 `json:"total,string"`
		Used      uint64 `json:"used,string"`
		Available uint64 `json:"available,string"`
	}
)

func healthOf(volume string, f *policy.Finding) (r healthReply) {
	r.Health.VolumeID = volume
	if s, sick := map[policy.Condition]status{
		policy.Condition_GONE:         {Status: "DEGRADED", Reason: "MountGone"},
		policy.Condition_READ_ONLY:    {Status: "DEGRADED", Reason: "FilesystemReadOnly"},
		policy.Condition_DEAD:         {Status: "INACCESSIBLE", Reason: "MountDead"},
		policy.Condition_UNRESPONSIVE: {Status: "INACCESSIBLE", Reason: "MountUnresponsive"},
		policy.Condition_FAILED:       {Status: "INACCESSIBLE", Reason: "VolumeFailed"},
	}[f.GetCondition()]; sick {
		s.Message = f.GetCause()
		r.Health.Statuses = []status{s}
	}
	return r
}

func statsOf(u *policy.Usage) statsReply {
	if u.GetFreeBytes() == 0 && u.GetInodes() == 0 { // raw block, of which only the size is known
		return statsReply{[]usage{{Unit: "BYTES", Total: u.GetBytes()}}}
	}
	return statsReply{[]usage{
		usageOf("BYTES", u.GetBytes(), u.GetFreeBytes(), u.GetAvailableBytes()),
		usageOf("INODES", u.GetInodes(), u.GetFreeInodes(), u.GetFreeInodes()),
	}}
}

// usageOf keeps to CSI's signed numbers. Some FUSE daemons give the largest unsigned one for no limit.
func usageOf(unit string, total, free, available uint64) usage {
	const most = 1<<63 - 1
	return usage{Unit: unit, Total: min(total, most), Used: min(total-min(free, total), most), Available: min(available, most)}
}

func reply[R healthReply | statsReply](r R) *policy.Decision {
	text, _ := json.Marshal(r) // strings and numbers always encode
	return &policy.Decision{Answer: &policy.Answer{ReplyJson: string(text)}, Reason: "the driver lacks this call, so the broker asked the mount"}
}
