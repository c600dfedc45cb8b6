// Command list-backend is a csiward policy that runs as a go-plugin program. It
// answers ListVolumes, with published nodes, from the storage system itself.
package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/csiward/csiward/plugins/module"
	"github.com/csiward/csiward/plugins/policy"
)

const (
	// maxPage keeps an answer well under the broker's limit of 1 MiB.
	maxPage = 500
	// A token is this prefix and the last volume ID given out, so any copy of
	// the program can go on from it, whatever was created or deleted since.
	tokenPrefix = "after:"
)

func init() { module.Register(func() policy.Policy { return &lister{} }) }

func main() { module.Serve() }

type lister struct{ backend string }

func (p *lister) Configure(s *policy.Setup) *policy.Manifest {
	p.backend = s.String("backend", "", "The fault driver's backend directory.")
	if !filepath.IsAbs(p.backend) {
		s.Problem("backend", "must be an absolute path; write the one that the driver has as --backend")
	}
	return &policy.Manifest{
		Name: "list-backend", Version: "1.0.0", Summary: "Lists volumes and their nodes from the storage system.",
		Hooks: []*policy.Hook{
			{Methods: []string{policy.ControllerGetCapabilities}, AfterSuccess: true},
			{Methods: []string{policy.ListVolumes}, Before: true},
		},
	}
}

func (p *lister) Decide(e *policy.Event) *policy.Decision {
	if e.GetMethod() == policy.ControllerGetCapabilities {
		return &policy.Decision{
			Reason:    "volumes are listed from the backend",
			EditReply: &policy.ReplyEdits{AddCapabilities: []string{"LIST_VOLUMES", "LIST_VOLUMES_PUBLISHED_NODES"}},
		}
	}
	token, size := e.GetRequest().GetStartingToken(), int(e.GetRequest().GetMaxEntries())
	after, ours := strings.CutPrefix(token, tokenPrefix)
	switch {
	case size < 0:
		return policy.Reject(policy.Code_INVALID_ARGUMENT, "max_entries must not be negative")
	case token != "" && !ours:
		return policy.Reject(policy.Code_ABORTED, "the starting token is not one of this policy's; list again from the start")
	case size == 0 || size > maxPage:
		size = maxPage
	}
	volumes, err := p.volumes()
	if err != nil {
		// The attacher takes whatever a list leaves out for detached.
		return policy.Reject(policy.Code_UNAVAILABLE, "the backend cannot be listed in full: "+err.Error())
	}
	answer := &policy.Answer{Volumes: slices.DeleteFunc(volumes, func(v *policy.ListedVolume) bool { return v.VolumeId <= after })}
	if len(answer.Volumes) > size {
		answer.Volumes = answer.Volumes[:size]
		answer.NextToken = tokenPrefix + answer.Volumes[size-1].VolumeId
	}
	return &policy.Decision{Reason: "listed from the backend", Answer: answer}
}

// volumes returns every volume, sorted by ID, or an error. For a cloud, this is
// the one function to replace.
func (p *lister) volumes() ([]*policy.ListedVolume, error) {
	file := filepath.Join(p.backend, "state.json")
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, err // a missing file may be a wrong path, and is not an empty backend
	}
	var state struct {
		Volumes map[string]struct {
			CapacityBytes int64               `json:"capacityBytes"`
			Attachments   map[string]struct{} `json:"attachments"`
		} `json:"volumes"`
	}
	if err := json.Unmarshal(text, &state); err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	if state.Volumes == nil {
		return nil, fmt.Errorf("%s has no volumes key", file)
	}
	var volumes []*policy.ListedVolume
	for _, id := range slices.Sorted(maps.Keys(state.Volumes)) {
		v := state.Volumes[id]
		if v.Attachments == nil {
			return nil, fmt.Errorf("%s does not say where %q is attached", file, id)
		}
		volumes = append(volumes, &policy.ListedVolume{VolumeId: id, CapacityBytes: v.CapacityBytes, PublishedNodeIds: slices.Sorted(maps.Keys(v.Attachments))})
	}
	return volumes, nil
}
