package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/csiward/csiward/internal/printable"
)

// shownBrokers is how many of a group's brokers are named on the screen.
const shownBrokers = 5

// Broker says where in a cluster a broker runs.
type Broker struct {
	Namespace string `json:"namespace"`
	// Workload is written as kubectl takes it, such as daemonset/disk-node.
	Workload string `json:"workload"`
	Pod      string `json:"pod"`
	Node     string `json:"node"`
	Role     Role   `json:"role"`
}

// Role is the side of a driver that a broker stands before.
type Role string

// The roles.
const (
	NodeRole       Role = "node"
	ControllerRole Role = "controller"
)

func (b Broker) String() string { return b.Namespace + "/" + b.Pod + prefixed(" on ", b.Node) }

// Answer is one broker's report.
type Answer[T any] struct {
	Broker
	Report T `json:"report"`
}

// Reach says how many brokers were asked, and which of them did not answer.
type Reach struct {
	Asked      int          `json:"asked"`
	Unanswered []Unanswered `json:"unanswered"`
}

// Unanswered is a broker that gave no report.
type Unanswered struct {
	Broker
	Reason string `json:"reason"`
}

// OK reports whether every broker answered.
func (r Reach) OK() bool { return len(r.Unanswered) == 0 }

func (r Reach) print(p *page) {
	const shown = 20
	if r.OK() {
		return
	}
	p.section()
	p.line("NO ANSWER from %d of %s:", len(r.Unanswered), count(r.Asked, "broker"))
	reason := func(u Unanswered) string { return strings.ReplaceAll(u.Reason, u.Pod, "POD") }
	for _, group := range grouped(r.Unanswered, func(a, b Unanswered) bool { return printable.Alike(reason(a), reason(b)) }) {
		p.line("  %s", group[0].Reason)
		for _, u := range group[:min(len(group), shown)] {
			p.line("    %s", u.Broker)
		}
		if more := len(group) - shown; more > 0 {
			p.line("    and %d more; -o json names them", more)
		}
	}
}

// section starts a new paragraph, unless the page is still empty.
func (p *page) section() {
	if p.text.Len() > 0 {
		p.gap()
	}
}

// indent adds the lines of another page.
func (p *page) indent(by, text string) {
	for line := range strings.Lines(text) {
		p.line("%s%s", by, strings.TrimSuffix(line, "\n"))
	}
}

// grouped puts like items together, in the order in which each kind first comes.
func grouped[T any](items []T, alike func(a, b T) bool) (groups [][]T) {
	for _, item := range items {
		if i := slices.IndexFunc(groups, func(group []T) bool { return alike(group[0], item) }); i >= 0 {
			groups[i] = append(groups[i], item)
		} else {
			groups = append(groups, []T{item})
		}
	}
	return groups
}

// places names the first few brokers: a node's by its node, and a controller's by its pod.
func places[T any](answers []Answer[T]) string {
	var names []string
	for _, a := range answers[:min(len(answers), shownBrokers)] {
		if a.Role == NodeRole && a.Node != "" {
			names = append(names, a.Node)
		} else {
			names = append(names, "pod "+a.Pod)
		}
	}
	if more := len(answers) - shownBrokers; more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(names, ", "), more)
	}
	return strings.Join(names, ", ")
}

// printByWorkload prints each workload's brokers in groups of which describe says the same, the largest first.
func printByWorkload[T any](p *page, answers []Answer[T], describe func(T) string) {
	described := make([]Answer[string], len(answers))
	for i, a := range answers {
		described[i] = Answer[string]{a.Broker, describe(a.Report)}
	}
	for _, workload := range grouped(described, func(a, b Answer[string]) bool { return a.Namespace == b.Namespace && a.Workload == b.Workload }) {
		p.section()
		p.line("%s in %s", workload[0].Workload, workload[0].Namespace)
		groups := grouped(workload, func(a, b Answer[string]) bool { return a.Report == b.Report })
		slices.SortStableFunc(groups, func(a, b []Answer[string]) int { return cmp.Compare(len(b), len(a)) })
		for _, group := range groups {
			p.line("  %s: %s", count(len(group), "broker"), places(group))
			p.indent("    ", group[0].Report)
		}
	}
}

// FleetStatus is the status of many brokers.
type FleetStatus struct {
	Reach
	Brokers []Answer[Status] `json:"brokers"`
	// Detailed has Text print each status in full.
	Detailed bool `json:"-"`
}

// Text renders the statuses for a terminal.
func (s FleetStatus) Text() string {
	var p page
	if s.Detailed {
		for _, a := range s.Brokers {
			p.section()
			p.line("%s", a.Broker)
			p.indent("  ", a.Report.Text())
		}
	} else {
		printByWorkload(&p, s.Brokers, Status.summary)
	}
	s.print(&p)
	return p.String()
}

// summary leaves out ages and counts, so that it is the same for brokers in the same state.
func (s Status) summary() string {
	var p page
	p.line("csiward %s, %s, config %s %.12s", s.Version, s.Phase, s.Config.Source, s.Config.Digest)
	if len(s.Config.Problems) > 0 {
		p.line("The config file IS NOT IN FORCE: %s", s.Config.Problems[0])
	}
	if s.State.Problem != "" {
		p.line("The state directory CANNOT BE WRITTEN")
	}
	printScopes(&p, s.BypassAll, s.Bypasses)
	for _, d := range s.Drivers {
		var instances []string
		for _, i := range d.Instances {
			instances = append(instances, strings.TrimSpace(i.Version+" "+i.State))
		}
		slices.Sort(instances)
		profile := ""
		if d.Profile != nil {
			profile = prefixed(", profile ", d.Profile.Name)
		}
		p.line("Driver %s: %s, front %s%s", or(d.Name, "(not yet known)"), or(strings.Join(slices.Compact(instances), " and "), "no instance"), d.Front, profile)
		if len(d.SickMounts) > 0 {
			p.line("  Has SICK MOUNTS; kubectl csiward doctor names them")
		}
		if len(d.Held) > 0 {
			p.line("  Has HELD VOLUMES; kubectl csiward doctor names them")
		}
		if len(d.LetGo) > 0 {
			p.line("  Has LET GO of calls; kubectl csiward doctor names them")
		}
		mode := func(policy Policy) string {
			if policy.Broken != "" {
				return "BROKEN"
			}
			return string(policy.Mode)
		}
		for _, group := range grouped(d.Policies, func(a, b Policy) bool { return mode(a) == mode(b) }) {
			var names []string
			for _, policy := range group {
				names = append(names, policy.Name)
			}
			p.line("  %s: %s", mode(group[0]), strings.Join(names, ", "))
		}
	}
	return p.String()
}
