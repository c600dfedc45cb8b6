package chain

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/csiward/csiward/plugins/policy"
)

// maxQueues is the most queues that one decision may name.
const maxQueues = 8

// The actions: a decision's parts, as logs and metrics name them.
const (
	Answer       = "answer"
	Restage      = "restage"
	Reject       = "reject"
	Fail         = "fail"
	Undo         = "undo"
	Retry        = "retry"
	ReplaceError = "replace-error"
	SendEach     = "send-each"
	Edit         = "edit"
	EditReply    = "edit-reply"
	Pause        = "pause"
	Schedule     = "schedule"
	Evict        = "evict"
	Hint         = "hint"
	Report       = "report"
)

type part struct {
	action string
	set    bool
	at     []Moment
}

// parts lists a decision's parts, the weightiest first.
func parts(d *policy.Decision) []part {
	return slices.DeleteFunc([]part{
		{Retry, d.Retry != nil, []Moment{AfterFailure}},
		{Answer, d.Answer != nil, []Moment{Before, AfterFailure}},
		{Restage, d.Restage, []Moment{Before}},
		{Reject, d.Reject != nil, []Moment{Before}},
		{Fail, d.Fail != nil, []Moment{AfterSuccess}},
		{Undo, d.Undo, []Moment{Before, AfterSuccess, AfterFailure}},
		{ReplaceError, d.ReplaceError != nil, []Moment{AfterFailure}},
		{SendEach, d.SendEach != nil, []Moment{Before}},
		{Edit, d.Edit != nil, []Moment{Before}},
		{EditReply, d.EditReply != nil, []Moment{AfterSuccess}},
		{Pause, d.Pause != nil, []Moment{AfterSuccess, AfterFailure}},
		{Schedule, d.Schedule != nil, []Moment{Before}},
		{Evict, d.Evict != nil, []Moment{Watch}},
		{Hint, d.Hint != "", []Moment{AfterFailure}},
	}, func(p part) bool { return !p.set })
}

// Action names a decision's weightiest part; "" for an empty decision.
func Action(d *policy.Decision) string {
	if d.Reason == "" {
		return ""
	}
	if set := parts(d); len(set) > 0 {
		return set[0].action
	}
	return Report
}

func wellFormed(d *policy.Decision, at Moment) error {
	if d.SizeVT() == 0 {
		return nil
	}
	for _, p := range parts(d) {
		if !slices.Contains(p.at, at) {
			return fmt.Errorf("%s cannot be decided %s", p.action, [moments]string{"before a call", "after a success", "after a failure", "between calls"}[at])
		}
		if strings.TrimSpace(d.Reason) == "" {
			return errors.New("it gives no reason; set one for people to read")
		}
	}
	for _, e := range []*policy.Error{d.Reject, d.Fail, d.ReplaceError} {
		if _, known := policy.Code_name[int32(e.GetCode())]; e != nil && (!known || e.Code == policy.Code_OK) {
			return fmt.Errorf("%d is not an error code", e.Code)
		}
	}
	if d.Undo && at == AfterSuccess && d.Fail == nil {
		return errors.New("a success can be undone only by failing it")
	}
	if d.AwaitMountMs != 0 && at != AfterSuccess {
		return errors.New("a mount can be awaited only after a success")
	}
	if min(d.AwaitMountMs, d.Retry.GetDelayMs(), d.Pause.GetForMs(), d.Evict.GetAfterMs(), d.Schedule.GetOutliveMs(), d.Schedule.GetDelayMs()) < 0 {
		return errors.New("a duration is negative")
	}
	return errors.Join(wellFormedQueues(d.Schedule.GetQueues()), wellFormedText(d))
}

func wellFormedQueues(queues []*policy.Queue) error {
	if len(queues) > maxQueues {
		return fmt.Errorf("it names more than %d queues", maxQueues)
	}
	for i, q := range queues {
		if q == nil || q.Concurrency < 0 || q.Reserved < 0 || q.SlotMs < 0 || q.PerSecond < 0 || math.IsNaN(q.PerSecond) {
			return errors.New("a queue has a negative limit")
		}
		if slices.ContainsFunc(queues[:i], func(other *policy.Queue) bool { return other.Key == q.Key }) {
			return errors.New("it names a queue twice")
		}
	}
	return nil
}

// wellFormedText checks what goes into a request: protobuf strings must be UTF-8.
func wellFormedText(d *policy.Decision) error {
	texts := slices.Concat(d.SendEach.GetNodeIds(), d.Retry.GetSendEach().GetNodeIds())
	for _, e := range []*policy.Edits{d.Edit, d.Retry.GetEdit()} {
		texts = slices.Concat(texts, e.GetAddMountFlags(), e.GetRemoveMountFlags(), []string{e.GetNodeId()})
		for _, entries := range []map[string]string{e.GetVolumeContext(), e.GetPublishContext(), e.GetParameters()} {
			for key, value := range entries {
				texts = append(texts, key, value)
			}
		}
	}
	if slices.ContainsFunc(texts, func(text string) bool { return !utf8.ValidString(text) }) {
		return errors.New("an edit is not valid UTF-8")
	}
	return nil
}
