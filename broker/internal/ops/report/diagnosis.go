package report

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// How much of a finding the text shows. JSON has all of it.
const (
	shownFindings = 20
	shownEvidence = 5
	shownCommands = 10
)

// Diagnosis is what doctor found on one broker.
type Diagnosis struct {
	Version string `json:"version"`
	// Node is empty where NODE_NAME is not set.
	Node         string    `json:"node,omitempty"`
	Now          time.Time `json:"now"`
	Drivers      []string  `json:"drivers"`
	MountsProbed int       `json:"mountsProbed"`
	// Findings are in the order of CompareFindings.
	Findings []Finding `json:"findings"`
	// SuggestedConfig is a config in observe mode, with the policies that the findings name.
	SuggestedConfig string `json:"suggestedConfig"`
}

// Finding is one thing that is wrong.
type Finding struct {
	Kind Kind `json:"kind"`
	// Key is the same for like findings of all brokers, and so are Kind, Severity, Driver and Summary.
	Key      string   `json:"key"`
	Severity Severity `json:"severity"`
	Driver   string   `json:"driver,omitempty"`
	Summary  string   `json:"summary"`

	Evidence []string   `json:"evidence"`
	Volumes  []Affected `json:"volumes,omitempty"`
	// Next is what to do, and Commands are the lines that it refers to, quoted for a shell.
	Next     string   `json:"next"`
	Commands []string `json:"commands,omitempty"`
	// Policies are the built-ins that would cure it, and do not enforce yet.
	Policies []string `json:"policies,omitempty"`
}

// Affected is a volume that a finding is about, and where.
type Affected struct {
	VolumeID string `json:"volumeId"`
	PodUID   string `json:"podUid,omitempty"`
	Path     string `json:"path,omitempty"`
	NodeID   string `json:"nodeId,omitempty"`
}

// Severity says whether volumes suffer now.
type Severity string

// The severities.
const (
	Critical Severity = "critical"
	Warning  Severity = "warning"
)

// Kind sorts findings. Its values never change.
type Kind string

// The kinds.
const (
	DriverUnresponsive Kind = "driver-unresponsive"
	DriverAway         Kind = "driver-away"
	FrontClosed        Kind = "front-closed"
	NotRegistered      Kind = "not-registered"
	PolicyBroken       Kind = "policy-broken"
	NeedsUnmount       Kind = "needs-unmount"
	MountSick          Kind = "sick-mount"
	VolumeHeld         Kind = "held-volume"
	CallsFailing       Kind = "failing-volumes"
	PastBroker         Kind = "past-broker"
	StateDirSick       Kind = "state-directory"
	ConfigBad          Kind = "config-bad"
	ModuleFailing      Kind = "module-failing"
	CallsSlow          Kind = "slow-calls"
	ErrorsHidden       Kind = "errors-hidden"
	CallsLetGo         Kind = "let-go"
	NoMountEvidence    Kind = "no-mount-evidence"
	InstanceRefused    Kind = "instance-refused"
	HarmfulSetting     Kind = "harmful-setting"
	KubernetesDown     Kind = "kubernetes-option"
	UnclaimedCreate    Kind = "unclaimed-create"
	BypassOn           Kind = "bypass-on"
)

// Kinds returns them all, the worst first. A cause stands before what follows from it.
func Kinds() []Kind {
	return []Kind{
		DriverUnresponsive, DriverAway, FrontClosed, NotRegistered, PolicyBroken, NeedsUnmount, MountSick, VolumeHeld, CallsFailing,
		PastBroker, StateDirSick, ConfigBad, ModuleFailing, CallsSlow, ErrorsHidden, CallsLetGo, NoMountEvidence, InstanceRefused, HarmfulSetting,
		KubernetesDown, UnclaimedCreate, BypassOn,
	}
}

// Severity is that of every finding of this kind.
func (k Kind) Severity() Severity {
	if rank := slices.Index(Kinds(), k); rank >= 0 && rank <= slices.Index(Kinds(), CallsFailing) {
		return Critical
	}
	return Warning
}

// CompareFindings puts the worst first, and of one kind that with the most volumes.
func CompareFindings(a, b Finding) int {
	kinds := Kinds()
	return cmp.Or(
		cmp.Compare(a.Severity, b.Severity), cmp.Compare(slices.Index(kinds, a.Kind), slices.Index(kinds, b.Kind)),
		cmp.Compare(len(b.Volumes), len(a.Volumes)), cmp.Compare(a.Key, b.Key))
}

// Text renders the diagnosis for a terminal.
func (d Diagnosis) Text() string {
	var p page
	where := prefixed(" on ", d.Node)
	if len(d.Findings) == 0 {
		probed := ""
		if d.MountsProbed > 0 {
			probed = ", " + count(d.MountsProbed, "mount") + " probed"
		}
		p.line("Nothing is wrong%s: %s%s.", where, or(strings.Join(d.Drivers, ", "), "no driver"), probed)
		return p.String()
	}
	p.line("%s%s, the worst first.", count(len(d.Findings), "finding"), where)
	for _, f := range d.Findings[:min(len(d.Findings), shownFindings)] {
		p.gap()
		f.print(&p)
	}
	if more := len(d.Findings) - shownFindings; more > 0 {
		p.gap()
		p.line("And %s; -o json has them.", count(more, "more finding"))
	}
	if slices.ContainsFunc(d.Findings, func(f Finding) bool { return len(f.Policies) > 0 }) {
		p.gap()
		p.line("csiward doctor --suggest prints a config that tries these policies in observe mode.")
	}
	return p.String()
}

func (f Finding) print(p *page) {
	heading := strings.ToUpper(string(f.Severity)) + " " + string(f.Kind)
	p.line("%s%s: %s", heading, prefixed(", ", f.Driver), f.Summary)
	p.some("  ", f.Evidence, shownEvidence)
	p.line("  Next: %s", f.Next)
	p.some("    ", f.Commands, shownCommands)
}

// some prints the first lines, and says how many are left.
func (p *page) some(indent string, lines []string, most int) {
	for _, line := range lines[:min(len(lines), most)] {
		p.line("%s%s", indent, line)
	}
	if len(lines) > most {
		p.line("%sand %d more; -o json lists them", indent, len(lines)-most)
	}
}

// Ago says how long before now something was, for the evidence of a finding.
func Ago(now, then time.Time) string { return span(now.Sub(then)) + " ago" }

// Span is a duration with no more digits than a person wants.
func Span(d time.Duration) string { return span(d) }
