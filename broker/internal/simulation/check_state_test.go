package simulation

import (
	"time"

	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/broker/internal/journal"
	"github.com/csiward/csiward/broker/internal/wire"
)

// op is an operation, as far as the history has got.
type op struct {
	called
	began, lastClosed time.Duration
	beganAt           int
	seesMounts        bool
	// enforced is set if an enforcing policy covered the operation's whole life.
	enforced              bool
	callerLeft, unreached bool
	endedAt               int
	decisions             []decided
	deciding              time.Duration
	rpcs                  []*rpc
	// round holds the RPCs of the last attempt: several for a detach under several IDs.
	round     []*rpc
	roundOver bool
	// since holds what was true at some moment since the last RPC ended: the
	// broker may have looked at any of them.
	since window
	wrote bool
}

type window struct{ unmounted, healthy, leftover, settled, claimed bool }

type rpc struct {
	sent
	end           closed
	owner         *op
	key           journal.Key
	sentAt        int
	at            time.Duration
	repeat, first bool
	// orphaned is set if the journal was lost while the driver may have been at work on it.
	orphaned bool
	// stored is what the disk held when the RPC was sent.
	stored      journal.Record
	unpinned    bool
	firstOnDisk bool
}

func (r *rpc) ok() bool   { return r.end.answered && r.end.code == codes.OK }
func (r *rpc) undo() bool { return r.request.method.Teardown() && !r.owner.request.method.Teardown() }

// duty is something that the broker has learned and must not forget.
type duty struct {
	at time.Duration
	// ahead is set if it had to be on disk before the broker acted.
	ahead bool
}

// thing is one stage, publish or attachment.
type thing struct {
	doubts map[wire.InstanceID]duty
	// undoing and closing are the instances that have not answered an undo, or any teardown.
	undoing, closing map[wire.InstanceID]duty
	success          *success
	pin              *pin

	// succeeded holds the arguments that the driver answered OK to in this boot.
	succeeded []request
	// claim is when a first attempt was last under way, if claimed.
	claim   time.Duration
	claimed bool
	told    bool
	// editAsked is set once a policy has asked for an edit, and edited once one may have been sent.
	editAsked, edited bool
	lastTeardown      int
}

type success struct {
	duty
	arguments request
	rpc       *rpc
	// mounted is set if the broker could see a mount.
	mounted bool
	// closing is set once a caller has asked for the teardown.
	closing bool
}

type pin struct {
	duty
	setAt           int
	succeeded       bool
	arguments, sent request
}
