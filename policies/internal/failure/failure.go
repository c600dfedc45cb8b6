// Package failure picks out a driver's errors by code and text, and the deaths that count against a volume.
package failure

import (
	"regexp"
	"slices"

	"github.com/csiward/csiward/plugins/policy"
)

// Pattern matches an error that has one of its codes and its text. A part that
// is nil matches any error.
type Pattern struct {
	Codes   []policy.Code
	Message *regexp.Regexp
}

// Read reads the settings codes and message.
func Read(s *policy.Settings, defaultCodes ...policy.Code) Pattern {
	p := Pattern{
		Codes:   s.Codes("codes", defaultCodes, "The error must have one of these codes."),
		Message: s.Regexp("message", "The error's text must contain a match of this regular expression."),
	}
	if p.Message != nil && p.Message.String() == "" {
		p.Message = nil
	}
	if s.Has("codes") && len(p.Codes) == 0 {
		s.Problem("codes", "is empty, so nothing would match; list a code or remove the key")
	}
	return p
}

// ReadRequired is [Read] where matching every error would do harm.
func ReadRequired(s *policy.Settings) *Pattern {
	p := Read(s)
	if !s.Has("codes") && p.Message == nil {
		s.Problem("", "would match every error; set codes, message or both")
	}
	return &p
}

// Matches reports whether an error fits. OK never does.
func (p Pattern) Matches(code policy.Code, message string) bool {
	return code != policy.Code_OK &&
		(p.Codes == nil || slices.Contains(p.Codes, code)) &&
		(p.Message == nil || p.Message.MatchString(message))
}

// MatchesAnswer is [Pattern.Matches] for the driver's own answers: the error
// of an unsent or lost call is the broker's, and says nothing of the backend.
func (p Pattern) MatchesAnswer(o *policy.Outcome) bool {
	return o.GetDelivery() == policy.Delivery_ANSWERED && p.Matches(o.GetCode(), o.GetMessage())
}

// RanAt reports whether the volume had a call at the driver's death, and has not done well since.
func RanAt(d *policy.Death) bool { return d.GetMethod() != "" && !d.GetRecovered() }

// StartsPod reports whether a pod waits for the method before it can start.
func StartsPod(method string) bool {
	return method == policy.CreateVolume || method == policy.ControllerPublishVolume || method == policy.NodeStageVolume || method == policy.NodePublishVolume
}
