package operation

import (
	"encoding/base64"
	"maps"
	"sync"

	"github.com/csiward/csiward/broker/internal/core/evidence"
	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/plugins/policy"
)

// These bound a stage's request in the journal and in memory, in bytes.
const (
	maxStoredStage = 8 << 10
	maxHeldStage   = 256 << 10
)

// heldStages keeps the requests of successful stages for a restage, with their secrets.
type heldStages struct {
	mu   sync.Mutex
	held map[journal.Key]heldStage
}

type heldStage struct {
	call  *call.Call
	edits *policy.Edits
}

func (h *heldStages) get(key journal.Key) heldStage {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.held[key]
}

func (h *heldStages) drop(key journal.Key) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.held, key)
}

// forgetSecretsUnless follows a reload.
func (h *heldStages) forgetSecretsUnless(needed bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(h.held, func(_ journal.Key, s heldStage) bool { return !needed && s.call.MayHoldSecrets() })
}

// holdStage keeps this stage's request, but only if some policy could use it.
// It returns the request if the journal may have it too.
func (o *operation) holdStage() (storable []byte) {
	h := &o.core.stages
	h.mu.Lock()
	defer h.mu.Unlock()
	// The chain is the one in force, since a reload may have dropped the others' secrets meanwhile.
	if now := o.core.chain.Load(); !now.MayRestage() || o.MayHoldSecrets() && !now.KeepsStageSecrets() || len(o.Body) > maxHeldStage {
		delete(h.held, o.known.Key)
		return nil
	}
	if h.held == nil {
		h.held = map[journal.Key]heldStage{}
	}
	h.held[o.known.Key] = heldStage{o.Call, o.sent}
	// Of the edits, only the pins are in the record.
	otherEdits := journal.Pins{}.Into(o.sent).SizeVT() > 0
	if otherEdits || len(o.Body) > maxStoredStage || o.MayHoldSecrets() {
		return nil
	}
	return o.Body
}

// heldStage returns the publish's stage, from memory or else from the journal. Its call is nil if neither has it.
func (o *operation) heldStage() heldStage {
	held := o.core.stages.get(o.stageKey())
	if held.call == nil {
		stored, _ := base64.StdEncoding.DecodeString(o.core.Book.Get(o.stageKey()).Success.StageRequest) // the record has a checksum
		held.call = call.Decode(method.Find(policy.NodeStageVolume), stored)
	}
	return held
}

func (o *operation) stageKey() journal.Key { return evidence.KeyOf(method.Stage, o.Request) }
