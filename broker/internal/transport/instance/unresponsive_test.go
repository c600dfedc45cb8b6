package instance

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/plugins/policy"
)

// freezable returns an option that keeps a server from answering while the lock is held.
func freezable(frozen *sync.RWMutex) grpc.ServerOption {
	return grpc.StreamInterceptor(func(server any, ss grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
		frozen.RLock()
		frozen.RUnlock() //nolint:gocritic,staticcheck // it only waits
		return handle(server, ss)
	})
}

func (r *rig) unresponsive(d *driver) bool { return !r.statusOf(d.id).UnresponsiveSince.IsZero() }

func TestADriverThatAnswersNothingIsReportedUntilItDoes(t *testing.T) {
	r := newRig(t)
	var frozen sync.RWMutex
	d := r.driver("a", nil, freezable(&frozen))
	r.serve(Config{tick: 5 * time.Millisecond})
	if address := r.Unresponsive(r.ctx, patience); address != "" {
		t.Errorf("%s is unresponsive before it froze", address)
	}
	frozen.Lock()
	thaw := sync.OnceFunc(frozen.Unlock)
	defer thaw()
	// A caller that gives up at once, as a liveness probe does, is enough.
	ctx, cancel := context.WithTimeout(r.ctx, moment)
	defer cancel()
	r.Forward(ctx, method.Find(policy.Probe), nil, wire.Forwarding{})
	if address := r.Unresponsive(r.ctx, moment); address != d.path {
		t.Errorf("the unresponsive instance is %q", address)
	}
	r.eventually("it is unresponsive", func() bool { return r.unresponsive(d) })
	thaw()
	r.eventually("it is well", func() bool { return !r.unresponsive(d) })
	if log := r.out.String(); !strings.Contains(log, "answers nothing") || !strings.Contains(log, "answers again") {
		t.Error(log)
	}
}

func TestADriverThatIsFrozenFromTheStartIsReportedUntilItDies(t *testing.T) {
	r := newRig(t)
	listener := listen(t, r.at("a"))
	d := &driver{id: idAt(t, r.at("a"))}
	r.start(Config{tick: 5 * time.Millisecond})
	r.eventually("it is unresponsive", func() bool { return r.unresponsive(d) })
	must(t, listener.Close())
	r.eventually("it is only away", func() bool { return !r.unresponsive(d) })
}

// The ticks are counted by hand here, so that a busy machine cannot make the driver look frozen.
func TestSlowWorkIsNoSignOfAnUnresponsiveDriver(t *testing.T) {
	r := newRig(t)
	d := r.driver("a", handlers{policy.NodeStageVolume: hang})
	r.serve(Config{tick: time.Hour})
	r.mu.Lock()
	in := r.serving
	c := in.connection
	r.mu.Unlock()
	r.eventually("an idle driver owes nothing", func() bool { return r.countUnanswered(in, time.Hour) == 0 })

	ctx, cancel := context.WithCancel(r.ctx)
	done := r.begin(ctx, r.reservation(wire.Route{}, d), d, policy.NodeStageVolume)
	for range 2 * unresponsiveAfter {
		if r.countUnanswered(in, time.Hour) == askAfter {
			r.askName(r.ctx, in, c)
		}
	}
	if r.unresponsive(d) || d.count(policy.GetPluginInfo) < 2 {
		t.Errorf("after %d questions: %+v", d.count(policy.GetPluginInfo), r.List())
	}
	cancel()
	<-done
}
