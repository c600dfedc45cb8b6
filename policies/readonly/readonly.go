// Package readonly makes volumes with a reader-only access mode read-only.
package readonly

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/csiward/csiward/plugins/policy"
	"github.com/csiward/csiward/policies/internal/settle"
	"github.com/csiward/csiward/policies/internal/wayout"
)

type readonly struct {
	force, rejectBlock, skipJournal, stageFlag, fallback bool
	settle                                               time.Duration
}

// New returns the readonly policy.
func New() policy.Policy { return &readonly{} }

func (p *readonly) Configure(s *policy.Setup) *policy.Manifest {
	p.force = s.Bool("force", false, "Make every matched publish read-only, whatever its access mode. Never the shared stage.")
	p.fallback = s.Choice("when", []string{"always", "failed"}, "With failed, a call goes as it came, and is repeated read-only if that fails.") == "failed"
	verifies := s.Bool("verify", s.SeesMounts && !p.fallback, "Fail a publish that came out writable. On by default where seesMounts is, unless when is failed.")
	p.settle = settle.Read(s.Settings)
	p.stageFlag = s.Bool("stageFlag", true, "Add ro to a stage's mount flags, and remove rw. With false they are left alone.")
	p.skipJournal = s.Bool("skipJournal", false, "Retry a failed read-only stage without journal replay. Recent writes may be missing.")
	p.rejectBlock = s.Choice("block", []string{"allow", "reject"}, "What to do with a raw block publish, which the node cannot make read-only.") == "reject"
	if p.skipJournal && !p.stageFlag {
		s.Problem("skipJournal", "adds a flag to the stage, which stageFlag: false forbids; remove one of them")
	}
	if p.fallback && (p.force || p.rejectBlock) {
		s.Problem("when", "leaves a call that succeeds as it is, so force and block: reject could not hold; remove them, or write always")
	}

	m := &policy.Manifest{Name: "readonly", Summary: "Makes reader-only volumes read-only, and checks that they are.", NeedsMounts: verifies, SkipsLivePublishes: true}
	m.Hooks = []*policy.Hook{{
		Methods: []string{policy.ControllerPublishVolume, policy.NodeStageVolume, policy.NodePublishVolume},
		Before:  !p.fallback, AfterFailure: true, Facts: []policy.Fact{policy.Fact_PAST, policy.Fact_MOUNTS}, NoRestage: true,
	}}
	if p.fallback {
		m.Hooks[0].Methods = []string{policy.NodeStageVolume, policy.NodePublishVolume}
	}
	if verifies {
		m.Hooks = append(m.Hooks, verifyHook())
	}
	if !p.force {
		for _, hook := range m.Hooks {
			hook.AccessModes = []policy.AccessMode{policy.AccessMode_SINGLE_NODE_READER_ONLY, policy.AccessMode_MULTI_NODE_READER_ONLY}
		}
	}
	return m
}

func (p *readonly) Decide(e *policy.Event) *policy.Decision {
	mode, publish := e.GetRequest().GetAccessMode(), e.GetMethod() == policy.NodePublishVolume
	why := "the access mode is " + mode.String()
	if !mode.ReaderOnly() {
		if !p.force || !publish {
			return nil
		}
		why = "force is set"
	}
	switch after := e.GetPhase() == policy.Phase_AFTER; {
	case e.GetMethod() == policy.NodeStageVolume && !p.stageFlag:
		return nil
	case after && e.GetOutcome().GetCode() == policy.Code_OK:
		return verify(e, p.settle, why, "let the pod write with verify: false")
	case e.GetFacts().GetPast().GetHistory() == policy.History_REPEAT && !mountGone(e):
		return nil // It may be in use. The core gives it the edits that it was made with.
	case after:
		return p.afterFailure(e)
	case p.rejectBlock && publish && isBlock(e):
		// Not at the stage: one that mounts nothing looks new even while it serves a pod.
		return policy.Reject(policy.Code_FAILED_PRECONDITION, why+", and a raw block volume cannot be made read-only on the node; to trust the driver with it, set block: allow")
	}
	if edit := readonlyEdits(e); edit.SizeVT() > 0 {
		return &policy.Decision{Reason: why, Edit: edit}
	}
	return nil
}

// mountGone reports whether a repeat will have to mount anew.
func mountGone(e *policy.Event) bool {
	if facts := e.GetFacts(); e.GetMethod() == policy.NodeStageVolume {
		return facts.GetStaging().GetEmpty() && facts.GetStage().GetLeftMount()
	}
	return e.GetFacts().GetTarget().GetEmpty()
}

// readonlyEdits returns what the request still lacks to be read-only.
func readonlyEdits(e *policy.Event) *policy.Edits {
	edit := &policy.Edits{}
	writable := !e.GetRequest().GetReadonly() && !e.GetEdits().GetReadonly()
	switch e.GetMethod() {
	case policy.ControllerPublishVolume:
		edit.Readonly = writable && slices.Contains(e.GetDriver().GetControllerCapabilities(), "PUBLISH_READONLY")
		return edit
	case policy.NodePublishVolume:
		edit.Readonly = writable
	case policy.NodeStageVolume:
		// mount-utils formats a blank disk unless one entry is exactly ro, so "ro,noatime" will not do.
		if !isBlock(e) && !slices.Contains(flagEntries(e), "ro") {
			edit.AddMountFlags = []string{"ro"}
		}
	}
	// The last of ro and rw wins, and the driver chooses the order.
	if hasFlag(e, "rw") {
		edit.RemoveMountFlags = []string{"rw"}
	}
	return edit
}

// afterFailure tries again without the journal, or else points at the edit as a possible cause.
func (p *readonly) afterFailure(e *policy.Event) *policy.Decision {
	stage, edits := e.GetMethod() == policy.NodeStageVolume, e.GetEdits()
	if stage && p.skipJournal {
		if d := withoutJournal(e); d != nil {
			return d
		}
	}
	if p.fallback {
		return repeatReadonly(e)
	}
	var hint string
	switch outcome := e.GetOutcome(); {
	case outcome.GetDelivery() != policy.Delivery_ANSWERED || !outcome.GetCode().Final():
		return nil
	case stage && (slices.Contains(edits.GetAddMountFlags(), "ro") || slices.Contains(edits.GetRemoveMountFlags(), "rw")):
		hint = "the stage's mount flags were edited to ro, which may be the cause; to leave them alone, set stageFlag: false"
	case edits.GetReadonly():
		hint = "the call was edited to set readonly, which may be the cause; " + wayout.Bypass(e)
	default:
		return nil
	}
	return &policy.Decision{Reason: "the driver refused an edited call", Hint: hint}
}

func withoutJournal(e *policy.Event) *policy.Decision {
	var flag string
	switch strings.ToLower(e.GetRequest().GetFsType()) {
	case "ext3", "ext4":
		flag = "noload"
	case "xfs":
		flag = "norecovery"
	}
	if flag == "" || !mountFailed(e.GetOutcome()) || !hasFlag(e, "ro") || hasFlag(e, flag) || hasFlag(e, "norecovery") {
		return nil
	}
	return &policy.Decision{
		Reason: "the read-only stage failed; trying " + flag + ", with which recent writes may be missing",
		Retry:  &policy.Retry{Edit: &policy.Edits{AddMountFlags: []string{flag}}},
	}
}

// mountFailed reports whether mount(8) can be behind the error. A busy backend
// or a bad request is no reason to hide data.
func mountFailed(o *policy.Outcome) bool {
	codes := []policy.Code{policy.Code_INTERNAL, policy.Code_UNKNOWN, policy.Code_FAILED_PRECONDITION, policy.Code_DATA_LOSS}
	return o.GetDelivery() == policy.Delivery_ANSWERED && slices.Contains(codes, o.GetCode())
}

func isBlock(e *policy.Event) bool { return e.GetRequest().GetAccessType() == policy.AccessType_BLOCK }

func flagEntries(e *policy.Event) []string {
	return slices.Concat(e.GetRequest().GetMountFlags(), e.GetEdits().GetAddMountFlags())
}

// hasFlag reports whether the request has the flag once the edits so far are made.
func hasFlag(e *policy.Event, flag string) bool {
	return slices.Contains(policy.SplitFlags(flagEntries(e)), flag) && !slices.Contains(e.GetEdits().GetRemoveMountFlags(), flag)
}

// unwritable matches what mount(2), mount(8) and fsck say of a read-only device or export.
var unwritable = regexp.MustCompile(`(?is)read[- ]only|write[- ]protect|\bEROFS\b|/dev/.*permission denied|permission denied.*/dev/`)

// repeatReadonly is for a reader's disk that was attached read-only, where a writable mount cannot
// succeed. It must not follow any other error, which may pass: kubelet sends only the first of a volume's access
// modes, so the pod may be one that writes, and would have started with the caller's own repeat.
func repeatReadonly(e *policy.Event) *policy.Decision {
	outcome, past, edit := e.GetOutcome(), e.GetFacts().GetPast(), readonlyEdits(e)
	refused := mountFailed(outcome) || outcome.GetDelivery() == policy.Delivery_ANSWERED &&
		(outcome.GetCode() == policy.Code_INVALID_ARGUMENT || outcome.GetCode() == policy.Code_PERMISSION_DENIED)
	if !refused || edit.SizeVT() == 0 || !unwritable.MatchString(outcome.GetMessage()) {
		return nil
	}
	d := &policy.Decision{
		Reason: "the access mode is " + e.GetRequest().GetAccessMode().String() + " and the writable call failed, so it is repeated read-only",
		Retry:  &policy.Retry{Edit: edit},
	}
	switch {
	case !past.GetLeftover():
		return d
	case past.GetUndoAllowed() && e.GetFacts().GetTarget().GetEmpty():
		d.Undo = true // nothing is repeated over a leftover, even a bare directory
		return d.On(policy.Ground_SUSPICION)
	default:
		return nil // The mount itself has worked, and the caller's own repeat may accept it.
	}
}

type verifier struct{ settle time.Duration }

// Verifier returns the check alone. The broker runs it for any other policy that makes a publish read-only.
func Verifier() policy.Policy { return &verifier{} }

func (v *verifier) Configure(s *policy.Setup) *policy.Manifest {
	v.settle = settle.Read(s.Settings)
	return &policy.Manifest{Hooks: []*policy.Hook{verifyHook()}, SkipsLivePublishes: true}
}

func (v *verifier) Decide(e *policy.Event) *policy.Decision {
	return verify(e, v.settle, "it makes this publish read-only", "let the pod write by leaving the volume out of the policy")
}

func verifyHook() *policy.Hook {
	return &policy.Hook{Methods: []string{policy.NodePublishVolume}, AfterSuccess: true, Facts: []policy.Fact{policy.Fact_PAST, policy.Fact_MOUNTS}}
}

func verify(e *policy.Event, wait time.Duration, why, wayOut string) *policy.Decision {
	target, path := e.GetFacts().GetTarget(), e.GetRequest().GetTargetPath()
	isNew := e.GetFacts().GetPast().GetLastSuccessMs() == 0
	switch {
	case isBlock(e), e.GetRequest().GetReadonly():
		return nil // The container runtime enforces the caller's own readonly.
	case !target.GetMounted():
		d := policy.Report(fmt.Sprintf("%s, but the broker sees no mount at %s to verify", why, path))
		if target != nil && isNew {
			return settle.First(wait, d)
		}
		return d
	case slices.Contains(target.GetOptions(), "ro"), slices.Contains(target.GetSuperOptions(), "ro"):
		return nil
	case isNew && (e.GetEdits().GetReadonly() || slices.Contains(e.GetEdits().GetAddMountFlags(), "ro")):
		return policy.Fail(policy.Code_FAILED_PRECONDITION, fmt.Sprintf(
			"%s, but the driver mounted %s writable; set readOnly on the pod's claim, or %s", why, path, wayOut))
	}
	return policy.Report(fmt.Sprintf("%s, but %s is writable; it was not published under this policy, and is left as it is", why, path))
}
