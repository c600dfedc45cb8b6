package watch

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/csiward/csiward/broker/internal/core/evidence"
	"github.com/csiward/csiward/broker/internal/core/operation"
	"github.com/csiward/csiward/broker/internal/core/trace"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/plugins/policy"
)

// renewStage has the stage made fit that the replacement of the mount's pod would get, or says why it is not.
func (w *Watcher) renewStage(ctx context.Context, known evidence.Source, wish wish, p published, about trace.Call) (renewed bool, problem string) {
	r := operation.Renewal{By: wish.link, About: about, Publish: p.request.CloneVT()}
	if r.Publish.StagingPath = stagingPath(known, p); r.Publish.StagingPath == "" {
		return false, ""
	}
	if w.renewals[p.Volume] == nil {
		w.renewals[p.Volume] = &operation.Renewals{}
	}
	r.Past = w.renewals[p.Volume]
	for _, other := range w.finder.find(known) {
		if other.Volume == p.Volume && !other.recorded {
			r.Unrecorded = append(r.Unrecorded, other.Path)
		}
	}
	return w.Core.RenewStage(ctx, r)
}

// stagingPath is empty for a volume that has no stage.
func stagingPath(known evidence.Source, p published) string {
	driver := known.Instances.Driver()
	if p.recorded || !slices.Contains(driver.GetNodeCapabilities(), "STAGE_UNSTAGE_VOLUME") {
		return p.request.StagingPath
	}
	if stages := known.RecordsOf(p.Volume, method.Stage); len(stages) > 0 {
		return stages[0].Location
	}
	// Only kubelet's own layout tells of a stage that is older than the broker.
	if p.request.AccessType == policy.AccessType_BLOCK {
		return filepath.Join(p.Path, "../../../staging", p.kubeletName())
	}
	kubeletDir, _, _ := strings.Cut(p.Path, "/pods/"+p.podUID+"/")
	return fmt.Sprintf("%s/plugins/kubernetes.io/csi/%s/%x/globalmount", kubeletDir, driver.GetName(), sha256.Sum256([]byte(p.Volume)))
}

// forgetRenewals keeps what was tried only for volumes that still have a pod to evict.
func (w *Watcher) forgetRenewals(standing []wish) {
	wanted := map[string]bool{}
	for _, wish := range standing {
		wanted[wish.volume] = true
	}
	maps.DeleteFunc(w.renewals, func(volume string, _ *operation.Renewals) bool { return !wanted[volume] })
}
