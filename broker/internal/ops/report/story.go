package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Story is what Kubernetes and the brokers know of a pod, a claim or a volume.
type Story struct {
	Subject Subject   `json:"subject"`
	Now     time.Time `json:"now"`
	// Events are the warnings about storage, oldest first.
	Events   []Event       `json:"events"`
	Volumes  []VolumeStory `json:"volumes"`
	Warnings []string      `json:"warnings,omitempty"`
	Reach
}

// Subject is what a story is about.
type Subject struct {
	// Kind is pod, pvc or pv. It is empty for a volume's ID.
	Kind      string `json:"kind,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	UID       string `json:"uid,omitempty"`
	Phase     string `json:"phase,omitempty"`
	Node      string `json:"node,omitempty"`
}

// Event is a Kubernetes Event.
type Event struct {
	Object  string    `json:"object"`
	Reason  string    `json:"reason"`
	Message string    `json:"message"`
	Count   int       `json:"count"`
	Last    time.Time `json:"last"`
}

// ClusterVolume is a volume as Kubernetes has it.
type ClusterVolume struct {
	// Name is that in the pod's spec.
	Name             string       `json:"name,omitempty"`
	Claim            string       `json:"claim,omitempty"`
	PersistentVolume string       `json:"persistentVolume,omitempty"`
	Driver           string       `json:"driver,omitempty"`
	VolumeID         string       `json:"volumeId,omitempty"`
	Pods             []PodUse     `json:"pods,omitempty"`
	Attachments      []Attachment `json:"attachments,omitempty"`
	// Note says why the story is short.
	Note string `json:"note,omitempty"`
}

// PodUse is a pod that uses a claim.
type PodUse struct {
	Name  string `json:"name"`
	Node  string `json:"node,omitempty"`
	Phase string `json:"phase"`
}

// Attachment is a VolumeAttachment.
type Attachment struct {
	Node      string `json:"node"`
	Attached  bool   `json:"attached"`
	Detaching bool   `json:"detaching,omitempty"`
	Error     string `json:"error,omitempty"`
}

// VolumeStory is a volume, and what each broker that has a part in it says.
type VolumeStory struct {
	ClusterVolume
	Brokers []Answer[Explanation] `json:"brokers"`
}

// Text renders the story for a terminal.
func (s Story) Text() string {
	var p page
	if in := s.Subject; in.Kind != "" {
		p.line("%s/%s%s: %s%s", in.Kind, in.Name, prefixed(" in ", in.Namespace), in.Phase, prefixed(" on ", in.Node))
	}
	for _, e := range s.Events[max(0, len(s.Events)-shownOfAKind):] {
		p.line("  Event on %s, %s ago (%s): %s", e.Object, span(s.Now.Sub(e.Last)), count(e.Count, "time"), outcome(e.Reason, e.Message))
	}
	if len(s.Volumes) == 0 {
		p.line("It has no claim and no inline CSI volume.")
	}
	for _, v := range s.Volumes {
		p.section()
		v.print(&p)
	}
	for _, warning := range s.Warnings {
		p.line("warning: %s", warning)
	}
	s.print(&p)
	return p.String()
}

func (v VolumeStory) print(p *page) {
	names := []string{v.Name, prefixed("claim ", v.Claim), prefixed("PV ", v.PersistentVolume), prefixed("ID ", v.VolumeID), prefixed("driver ", v.Driver)}
	p.line("Volume: %s", strings.Join(slices.DeleteFunc(names, func(name string) bool { return name == "" }), ", "))
	if v.Note != "" {
		p.line("  %s", v.Note)
	}
	printSome(p, v.Pods, "more pod", func(pod PodUse) bool { return pod.Phase != "Running" }, func(pod PodUse) {
		p.line("  Used by pod/%s: %s%s", pod.Name, pod.Phase, prefixed(" on ", pod.Node))
	})
	printSome(p, v.Attachments, "more attachment", func(a Attachment) bool { return !a.Attached || a.Detaching }, func(a Attachment) {
		p.line("  VolumeAttachment to %s: %s", a.Node, outcome(a.state(), a.Error))
	})
	for _, role := range []Role{ControllerRole, NodeRole} {
		answers := slices.DeleteFunc(slices.Clone(v.Brokers), func(a Answer[Explanation]) bool { return a.Role != role })
		hasTrouble := func(a Answer[Explanation]) bool {
			return slices.ContainsFunc(a.Report.Volumes, func(v Volume) bool { return v.trouble() > 0 })
		}
		printSome(p, answers, fmt.Sprintf("more %s", role), hasTrouble, func(a Answer[Explanation]) { v.printPart(p, a) })
	}
}

func (a Attachment) state() string {
	switch {
	case a.Detaching:
		return "being detached"
	case a.Attached:
		return "attached"
	default:
		return "not attached yet"
	}
}

func (v VolumeStory) printPart(p *page, a Answer[Explanation]) {
	e, who := a.Report, fmt.Sprintf("Node %s (%s/%s)", a.Node, a.Namespace, a.Pod)
	if a.Role == ControllerRole {
		who = fmt.Sprintf("Controller %s/%s", a.Namespace, a.Pod)
	}
	if len(e.Volumes) == 0 {
		p.line("  %s: no record, and no call in the %s that it has run.", who, span(e.Now.Sub(e.Started)))
		return
	}
	p.line("  %s:", who)
	text := e.Text()
	if len(e.Volumes) == 1 && e.Volumes[0].Volume == v.VolumeID && v.Driver != "" {
		_, text, _ = strings.Cut(text, "\n") // the line that names the volume once more
	}
	p.indent("    ", text)
}

// printSome prints as many items as fit, those with trouble first.
func printSome[T any](p *page, items []T, noun string, hasTrouble func(T) bool, show func(T)) {
	rank := func(item T) int {
		if hasTrouble(item) {
			return 0
		}
		return 1
	}
	items = slices.Clone(items)
	slices.SortStableFunc(items, func(a, b T) int { return cmp.Compare(rank(a), rank(b)) })
	for _, item := range items[:min(len(items), shownOfAKind)] {
		show(item)
	}
	if more := len(items) - shownOfAKind; more > 0 {
		p.line("  and %s; -o json has them", count(more, noun))
	}
}
