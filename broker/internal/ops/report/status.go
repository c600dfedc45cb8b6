// Package report holds what doctor, status, explain, bypass and validate tell an
// operator, as JSON and as text.
package report

import (
	"fmt"
	"strings"
	"time"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/core/evidence"
	"github.com/csiward/csiward/broker/internal/kube"
	"github.com/csiward/csiward/broker/internal/ops/history"
	"github.com/csiward/csiward/broker/internal/state/bypass"
	"github.com/csiward/csiward/broker/internal/transport/instance"
	"github.com/csiward/csiward/broker/internal/watch"
)

// Status is the broker at one moment. Its gauges are read from it too.
type Status struct {
	Version string    `json:"version"`
	Phase   Phase     `json:"phase"`
	Started time.Time `json:"started"`
	Now     time.Time `json:"now"`
	Config  Config    `json:"config"`
	State   State     `json:"state"`
	// BypassAll is the config's bypass: true.
	BypassAll bool          `json:"bypassAll"`
	Bypasses  []bypass.Rule `json:"bypasses"`
	Drivers   []Driver      `json:"drivers"`
	Running   []Running     `json:"running"`
}

// Phase is where the broker is in its life.
type Phase string

// The phases.
const (
	Starting  Phase = "starting"
	Waiting   Phase = "waiting" // for another broker to leave stateDir
	Serving   Phase = "serving"
	Lingering Phase = "lingering"
	Stopping  Phase = "stopping"
)

// Unready says why the broker is not ready, or nothing if it is.
func (s Status) Unready() string {
	switch s.Phase {
	case Waiting:
		// A rolling update removes the old broker only once this one is ready.
		if len(s.Config.Problems) > 0 {
			return "it would take over without policies: " + s.Config.Problems[0]
		}
		return ""
	case Serving, Lingering:
		if s.Config.Source == NoPolicies {
			// This stops a rollout before it replaces the brokers that still have their policies.
			return "the config file is bad, and no good one is saved; csiward status says why"
		}
		for _, d := range s.Drivers {
			if d.Front == FrontWaiting {
				return "the front on " + d.Listen + " is not open yet; csiward status says why"
			}
		}
		return ""
	default:
		return "the broker is " + string(s.Phase)
	}
}

// Config is the configuration in force.
type Config struct {
	File   string    `json:"file,omitempty"`
	Source Source    `json:"source,omitempty"`
	Digest string    `json:"digest,omitempty"`
	Loaded time.Time `json:"loaded,omitzero"`
	// Problems say why the file as it is now is not in force.
	Problems []string `json:"problems,omitempty"`
}

// Source is where the configuration in force came from.
type Source string

// The sources.
const (
	FromFile     Source = "file"
	FromFlags    Source = "flags"
	FromLastGood Source = "last-good"
	// NoPolicies is the drivers alone, for want of usable policies.
	NoPolicies Source = "no-policies"
)

// State is the condition of stateDir.
type State struct {
	Dir string `json:"dir"`
	// Problem says why it cannot be written.
	Problem         string `json:"problem,omitempty"`
	JournalCommits  uint64 `json:"journalCommits"`
	JournalFailures uint64 `json:"journalFailures"`
}

// Driver is one configured driver.
type Driver struct {
	// Name is empty until the config or an instance has given it.
	Name   string `json:"name"`
	Listen string `json:"listen"`
	Front  Front  `json:"front"`
	// FrontProblem says why the front socket cannot be opened.
	FrontProblem string `json:"frontProblem,omitempty"`
	// Registration is empty without register.
	Registration string            `json:"registration,omitempty"`
	Registered   bool              `json:"registered"`
	Connected    bool              `json:"connected"`
	QueueDepth   int               `json:"queueDepth"`
	Records      int               `json:"records"`
	Instances    []instance.Status `json:"instances"`
	Policies     []Policy          `json:"policies"`
	Profile      *Profile          `json:"profile,omitempty"`
	// Warnings name the configured settings that harm this driver.
	Warnings []string `json:"warnings,omitempty"`
	// Kubernetes has the options that are on, once an instance has answered.
	Kubernetes []kube.Status `json:"kubernetes,omitempty"`
	// Unclaimed is what the driver has created while no caller listened.
	Unclaimed []evidence.Unclaimed `json:"unclaimed,omitempty"`
	// SickMounts are those that a policy watches and that are not well.
	SickMounts []watch.Mount `json:"sickMounts,omitempty"`
	// Held has the volumes whose set-up calls a policy refuses.
	Held []Held `json:"held,omitempty"`
	// LetGo has the calls that suspicion holds no more.
	LetGo []LetGo `json:"letGo,omitempty"`
	// Failing has the calls that failed the last time that they were made.
	Failing []history.Failing `json:"failing,omitempty"`
	// Blind is set while seesMounts is, and the driver's mounts cannot be seen.
	Blind *Blindness `json:"blind,omitempty"`
	// FrontUnused and MountsPastBroker are signs that callers dial the driver itself.
	FrontUnused      bool `json:"frontUnused,omitempty"`
	MountsPastBroker int  `json:"mountsPastBroker,omitempty"`
}

// Front is the condition of a driver's front socket.
type Front string

// The conditions.
const (
	FrontWaiting Front = "waiting"
	FrontOpen    Front = "open"
	FrontClosing Front = "closing"
)

// Policy is one configured policy.
type Policy struct {
	Name string `json:"name"`
	// Runtime is built-in, wasm or exec, and Module the built-in's name or the file.
	Runtime string `json:"runtime"`
	Module  string `json:"module"`
	Version string `json:"version,omitempty"`
	SHA256  string `json:"sha256,omitempty"`
	// Mode is the effective one: after enforceOn, and Bypassed under a bypass
	// for every volume.
	Mode    config.Mode `json:"mode"`
	Matches uint64      `json:"matches"`
	// Refused counts the calls that it has refused as an order.
	Refused uint64 `json:"refused,omitempty"`
	// GuardsDeletes is set if it can refuse a delete, also under a bypass that does not name it.
	GuardsDeletes bool `json:"guardsDeletes,omitempty"`
	// Broken says why the module is not loaded, unless it is still Loading.
	Broken  string `json:"broken,omitempty"`
	Loading bool   `json:"loading,omitempty"`
}

// remarks are all that the table's last column has to say.
func (p Policy) remarks() string {
	remarks := []string{or(prefixed("BROKEN: ", p.Broken), p.build())}
	if p.Loading {
		remarks = append(remarks, "loading")
	}
	if p.Refused > 0 {
		remarks = append(remarks, "refused "+count(p.Refused, "call"))
	}
	if p.GuardsDeletes && p.Mode == Bypassed {
		remarks = append(remarks, "may still refuse deletes")
	}
	return strings.TrimPrefix(strings.Join(remarks, "; "), "; ")
}

// build names the module's version and the start of its digest. A built-in has no digest.
func (p Policy) build() string {
	if p.SHA256 == "" {
		return ""
	}
	return fmt.Sprintf("version %s, sha256 %.12s", or(p.Version, "-"), p.SHA256)
}

// Bypassed is the effective mode of a policy that is bypassed for every volume.
const Bypassed config.Mode = "bypassed"

// Running is an operation that has not ended.
type Running struct {
	Driver string `json:"driver"`
	Listen string `json:"listen"`
	history.Running
}

// Text renders the status for a terminal.
func (s Status) Text() string {
	var p page
	p.line("csiward %s, %s, up %s", s.Version, s.Phase, span(s.Now.Sub(s.Started)))
	s.Config.print(&p, s.Now)
	if s.State.Problem != "" {
		p.line("State: %s CANNOT BE WRITTEN: %s", s.State.Dir, s.State.Problem)
	}
	if s.State.JournalFailures > 0 {
		p.line("Journal: %s", count(s.State.JournalFailures, "failed write"))
	}
	printBypasses(&p, s.BypassAll, s.Bypasses)
	for _, d := range s.Drivers {
		p.gap()
		d.print(&p, s.Now)
	}
	p.gap()
	s.printRunning(&p)
	return p.String()
}

func (c Config) print(p *page, now time.Time) {
	switch c.Source {
	case FromFile:
		p.line("Config: %s, sha256 %.12s, loaded %s ago", c.File, c.Digest, span(now.Sub(c.Loaded)))
	case FromFlags:
		p.line("Config: flags only")
	case FromLastGood:
		p.line("Config: THE LAST GOOD ONE, sha256 %.12s", c.Digest)
	case NoPolicies:
		p.line("Config: NO POLICIES. Creates, deletes and expansions are refused.")
	}
	if len(c.Problems) > 0 {
		p.line("The file as it is now IS NOT IN FORCE:")
	}
	for _, problem := range c.Problems {
		p.line("  %s", problem)
	}
}

func (d Driver) print(p *page, now time.Time) {
	p.line("Driver %s on %s: front %s", or(d.Name, "(not yet known)"), d.Listen, d.Front)
	if d.FrontProblem != "" {
		p.line("  The front cannot open: %s", d.FrontProblem)
	}
	if d.Registration != "" {
		p.line("  Registration with kubelet: %s", d.Registration)
	}
	for _, k := range d.Kubernetes {
		p.line("  Kubernetes %s: %s", k.Option, or(prefixed("NOT WORKING: ", k.Problem), "on"))
	}
	for _, u := range d.Unclaimed {
		p.line("  UNCLAIMED: %s %s was created as %s, and no caller has asked for it for %s. If none will, delete it at the storage backend.",
			u.Kind, u.Name, u.ID, span(now.Sub(u.LastCall)))
	}
	d.printTrouble(p, now)
	d.printHeld(p, now)
	d.printLetGo(p, now)
	printSickMounts(p, d.SickMounts, now)
	d.printProfile(p)
	instances := [][]string{{"INSTANCE", "STATE", "FOR", "VERSION", "CALLS", ""}}
	for _, i := range d.Instances {
		state, since := stateOf(i)
		instances = append(instances, []string{i.Address, state, span(now.Sub(since)), or(i.Version, "-"), fmt.Sprint(i.Calls), i.Reason})
	}
	p.table(instances, "No instance has been found.")
	policies := [][]string{{"POLICY", "RUNTIME", "MODE", "MATCHES", ""}}
	for _, policy := range d.Policies {
		policies = append(policies, []string{policy.Name, policy.Runtime, string(policy.Mode), fmt.Sprint(policy.Matches), policy.remarks()})
	}
	p.table(policies, "No policies.")
}

func (s Status) printRunning(p *page) {
	const most = 20
	p.line("Running calls: %d", len(s.Running))
	rows := [][]string{{"AGE", "DRIVER", "METHOD", "VOLUME", "STATE"}}
	for _, r := range s.Running[:min(most, len(s.Running))] {
		rows = append(rows, []string{seconds(r.AgeSeconds), r.Driver, r.Method, or(r.Volume, "-"), string(r.State)})
	}
	p.table(rows, "")
	if len(s.Running) > most {
		p.line("  and %d younger; -o json lists them", len(s.Running)-most)
	}
}
