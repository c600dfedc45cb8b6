package fleet

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/csiward/csiward/broker/internal/fleet/kubectl"
	"github.com/csiward/csiward/broker/internal/ops/report"
)

// Explain tells what Kubernetes, the controllers and the nodes know of a pod, a claim, a PersistentVolume or a volume's ID.
func (f Fleet) Explain(ctx context.Context, query string) (r report.Story, err error) {
	kind, name, err := parseSubject(query)
	if err != nil {
		return r, err
	}
	if kind == "" {
		return f.explainID(ctx, name)
	}
	s, err := f.resolve(ctx, kind, name)
	if err != nil {
		return r, err
	}
	brokers, err := f.brokersOf(ctx, s, (*volume).concerns)
	if err != nil {
		return r, err
	}
	// An answer has an explanation for each of the subject's volumes, or nil where the broker has no part in it.
	answers, reach := askAll(f, brokers, func(b *broker) ([]*report.Explanation, error) {
		explanations := make([]*report.Explanation, len(s.volumes))
		for i, v := range s.volumes {
			if !v.concerns(b) {
				continue
			}
			e, err := f.explainVolume(ctx, b, s, v)
			if err != nil {
				return nil, err
			}
			explanations[i] = &e
		}
		return explanations, nil
	})
	r = report.Story{Subject: s.Subject, Events: f.events(ctx, s), Volumes: []report.VolumeStory{}, Reach: reach}
	for i, v := range s.volumes {
		story := report.VolumeStory{ClusterVolume: v.ClusterVolume, Brokers: []report.Answer[report.Explanation]{}}
		for _, a := range answers {
			if e := a.Report[i]; e != nil {
				story.Brokers = append(story.Brokers, report.Answer[report.Explanation]{Broker: a.Broker, Report: *e})
			}
		}
		if v.Driver != "" && f.Driver == "" && len(f.Nodes) == 0 && !slices.ContainsFunc(brokers, v.concerns) {
			story.Note = strings.TrimSpace(fmt.Sprintf("%s No broker stands before %s where this volume is used.", v.Note, v.Driver))
		}
		r.Volumes = append(r.Volumes, story)
	}
	r.Warnings, r.Now = s.warnings, time.Now()
	return r, nil
}

// explainID asks every broker, since an ID says nothing of where its volume is.
func (f Fleet) explainID(ctx context.Context, id string) (r report.Story, err error) {
	brokers, err := f.chosen(ctx)
	if err != nil {
		return r, err
	}
	answers, reach := askAll(f, brokers, func(b *broker) (report.Explanation, error) { return f.explain(ctx, b, id) })
	answers = slices.DeleteFunc(answers, func(a report.Answer[report.Explanation]) bool { return len(a.Report.Volumes) == 0 })
	story := report.VolumeStory{ClusterVolume: report.ClusterVolume{VolumeID: id}, Brokers: answers}
	if len(answers) == 0 {
		story.Note = "No broker that answered knows of it. For a pod or a claim, write pod/NAME or pvc/NAME."
	}
	return report.Story{Subject: report.Subject{Name: id}, Now: time.Now(), Events: []report.Event{}, Volumes: []report.VolumeStory{story}, Reach: reach}, nil
}

func (f Fleet) explain(ctx context.Context, b *broker, query string) (report.Explanation, error) {
	return read[report.Explanation](ctx, f, b, "explain", "--", query)
}

func (f Fleet) explainVolume(ctx context.Context, b *broker, s *subject, v *volume) (e report.Explanation, err error) {
	if s.Kind == "pod" && b.Role == report.NodeRole && b.Node == s.Node {
		// Asked by the pod's UID, the broker leaves out the other pods that share the volume.
		// It does not know the UID until the stage has succeeded and a publish has come.
		e, err = f.explain(ctx, b, s.UID)
		e.Volumes = slices.DeleteFunc(e.Volumes, func(known report.Volume) bool {
			return known.Volume != v.VolumeID && (v.VolumeID != "" || !v.isMountedIn(known))
		})
		if err != nil || len(e.Volumes) > 0 {
			return e, err
		}
	}
	return f.explain(ctx, b, v.key(b))
}

// isMountedIn recognises a volume without an ID by kubelet's path, which holds the PersistentVolume's name.
func (v *volume) isMountedIn(known report.Volume) bool {
	for _, call := range known.Calls {
		if v.PersistentVolume != "" && strings.Contains(call.Target, "/"+v.PersistentVolume+"/") {
			return true
		}
	}
	return false
}

// key is what a broker knows the volume by: its ID or, until it has one, the name in the provisioner's create call.
func (v *volume) key(b *broker) string {
	prefix := "pvc"
	for _, c := range b.pod.Spec.Containers {
		prefix = cmp.Or(flagValue(c, "volume-name-prefix"), prefix)
	}
	return cmp.Or(v.VolumeID, v.PersistentVolume, prefix+"-"+v.claimUID)
}

// events returns the warnings about the subject and its claims, oldest first.
func (f Fleet) events(ctx context.Context, s *subject) []report.Event {
	events := []report.Event{}
	if s.Namespace == "" {
		return events
	}
	objects, scheduled := map[string]string{}, map[string]bool{}
	if s.Kind == "pod" {
		objects["Pod/"+s.Name], scheduled[s.Name] = "pod/"+s.Name, s.Node != ""
	}
	for _, v := range s.volumes {
		objects["PersistentVolumeClaim/"+v.Claim] = "pvc/" + v.Claim
		for _, pod := range v.Pods {
			objects["Pod/"+pod.Name], scheduled[pod.Name] = "pod/"+pod.Name, pod.Node != ""
		}
	}
	all, err := kubectl.List[kubectl.Event](ctx, f.kubectl(), "events", s.Namespace, "--field-selector=type=Warning")
	s.warn("the Events", err)
	for _, e := range all {
		object := objects[e.InvolvedObject.Kind+"/"+e.InvolvedObject.Name]
		// Nearly every pod has waited a moment for its claim.
		if e.Reason == "FailedScheduling" && scheduled[e.InvolvedObject.Name] {
			continue
		}
		// A pod has warnings about much else, such as its probes and images.
		if object != "" && (e.InvolvedObject.Kind != "Pod" || aboutStorage(e)) {
			events = append(events, report.Event{Object: object, Reason: e.Reason, Message: e.Message, Count: max(1, e.Count), Last: cmp.Or(e.LastTimestamp, e.EventTime)})
		}
	}
	slices.SortStableFunc(events, func(a, b report.Event) int { return a.Last.Compare(b.Last) })
	return events
}

func aboutStorage(e kubectl.Event) bool {
	text := strings.ToLower(e.Reason + " " + e.Message)
	return e.ReportingComponent == programName || strings.Contains(text, "volume") || strings.Contains(text, "mount")
}
