package inject

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"os"
	"strings"

	"github.com/csiward/csiward/deploy/internal/bundle"
	"github.com/csiward/csiward/deploy/internal/sidecar"
	"github.com/csiward/csiward/deploy/internal/yamledit"
)

// reconfigure gives a workload what its present config needs, since a new broker may need more for it than the last.
func (r *run) reconfigure(ctx context.Context, w *sidecar.Workload, at listItem) error {
	flag := "--controller-config"
	if w.IsNode() {
		flag = "--node-config"
	}
	files := filesOf(nodesOf(r.owned(w)))
	if files[bundle.ConfigKey] == nil {
		r.note("warning: %s: its ConfigMap is not in the input, so the new broker may lack rights that its config needs. Give the config to %s, or inject the output of:", w, flag)
		r.note("  %s", w.GetWithConfig(cmp.Or(w.Namespace(), r.Namespace)))
		return nil
	}
	dir, err := os.MkdirTemp("", "csiward-inject")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	named := strings.NewReplacer(dir+"/", "its ConfigMap's ").Replace
	config, err := bundle.Unpack(ctx, files, dir, w.IsNode())
	if err != nil {
		return fmt.Errorf("its config does not load; give a mended one to %s:\n%s", flag, named(err.Error()))
	}
	for _, warning := range config.Warnings {
		r.note("warning: %s: %s", w, named(warning))
	}
	if err := r.configure(ctx, w, at, config); err != nil {
		return fmt.Errorf("%s", named(err.Error()))
	}
	return nil
}

// filesOf returns what a pod sees of the ConfigMaps among objects.
func filesOf(objects []*yamledit.Node) bundle.Files {
	files := bundle.Files{}
	for _, object := range objects {
		object.Get("data").Scalars(func(n *yamledit.Node) { files[n.Key] = []byte(n.Value) })
		// A damaged module is reported when it is loaded.
		object.Get("binaryData").Scalars(func(n *yamledit.Node) { files[n.Key], _ = base64.StdEncoding.DecodeString(n.Value) })
	}
	return files
}
