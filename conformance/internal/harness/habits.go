package harness

import (
	"context"
	"net/http"
	"net/url"

	"gopkg.in/yaml.v3"

	"github.com/csiward/csiward/conformance/internal/cue"
)

// AddCues gives the instance more cues, and leaves its current ones as they are.
func (d *Driver) AddCues(ctx context.Context, cues ...cue.Cue) error {
	text, err := yaml.Marshal(cues)
	if err != nil {
		return err
	}
	return d.send(ctx, http.MethodPost, "/cues", text)
}

// StartPod stands for the start of the pod at the target: it waits for a late mount, and starts a FUSE daemon that is in the pod.
func (d *Driver) StartPod(ctx context.Context, target string) error {
	return d.send(ctx, http.MethodPost, "/start-pod?target="+url.QueryEscape(target), nil)
}
