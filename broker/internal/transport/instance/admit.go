package instance

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/internal/wait"
	"github.com/csiward/csiward/plugins/policy"
)

// refusal is why an instance must not serve. Any other error means that it is not ready yet.
type refusal string

func (r refusal) Error() string { return string(r) }

// nodeInfo is what all instances on a node must agree on.
type nodeInfo struct {
	id       string
	topology map[string]string
}

// admitWithRetry tries to admit the instance until that succeeds or the connection takes no
// more calls. A refused instance stays connected, because the cause may be temporary.
func (s *Set) admitWithRetry(in *instance, c *connection) bool {
	for backoff := wait.Backoff(0); c.usable(); {
		err := s.admit(in, c)
		if err == nil {
			return true
		}
		if c.usable() {
			s.update(func() {
				in.expectedUntil, in.reason, in.refused = time.Time{}, err.Error(), errors.As(err, new(refusal))
			})
		}
		_ = wait.Sleep(c.ctx, backoff.Next(firstPause, longestPause))
	}
	return false
}

func (s *Set) admit(in *instance, c *connection) (err error) {
	if err := s.describe(c); err != nil {
		return err
	}
	// Oldest first, so that a restarted broker refuses the same instances.
	s.await(c.ctx, time.Time{}, func() bool {
		return in.admitted || !slices.ContainsFunc(s.instances[:slices.Index(s.instances, in)], (*instance).expected)
	})
	var compared *instance
	for {
		var peer *instance
		s.update(func() {
			in.version = c.description.driver.GetVersion()
			if err = s.conflict(in, c.description.driver.GetName()); err != nil {
				return
			}
			if peer = s.peer(in); peer == nil || peer == compared {
				in.connection, in.admitted, in.refused, in.reason, peer = c, true, false, "", nil
			}
		})
		if peer == nil {
			return err
		}
		if err := s.compareWithPeer(in, c, peer); err != nil {
			return err
		}
		compared = peer
	}
}

// conflict returns a refusal if the instance's driver name, node ID or topology
// differs from the others'. It needs s.mu.
func (s *Set) conflict(in *instance, name string) error {
	want := s.config.Name
	if s.known != nil {
		want = s.known.driver.GetName()
	}
	if want != "" && name != want {
		return refusal(fmt.Sprintf("it is driver %q, not %q; correct the name or the addresses", name, want))
	}
	if in.admitted || in.node == nil {
		return nil
	}
	for _, other := range s.instances {
		switch {
		case !other.admitted || !other.listed || other.gone || other.node == nil:
		case other.node.id != in.node.id:
			return refusal(fmt.Sprintf("its node ID is %q, but the instance at %s has %q", in.node.id, other.file.Path, other.node.id))
		case !maps.Equal(other.node.topology, in.node.topology):
			return refusal(fmt.Sprintf("its topology is %q, but the instance at %s has %q", in.node.topology, other.file.Path, other.node.topology))
		}
	}
	return nil
}

// peer returns the living instance that a newcomer must be compared with, if
// any. A draining one can no longer be asked, so it counts only if its node is
// already known. It needs s.mu.
func (s *Set) peer(in *instance) *instance {
	if in.admitted {
		return nil
	}
	if serving := s.newest(); serving != nil && !serving.passedOver {
		return serving
	}
	for _, other := range s.instances {
		if other.admitted && other.listed && other.open > 0 && other.node != nil && !other.passedOver {
			return other
		}
	}
	return nil
}

// compareWithPeer asks both instances for their node. It fails while the newcomer's
// Probe says that it is not ready, provided that the peer can do the work.
func (s *Set) compareWithPeer(in *instance, c *connection, peer *instance) error {
	s.mu.Lock()
	peerConnection, peerNodeKnown, peerReady := peer.connection, peer.node != nil, peer.ready()
	nodeSkipped := s.skips(policy.NodeGetCapabilities)
	ctx, done := s.until(c.ctx, func() bool { return peer.passedOver })
	defer done()
	s.mu.Unlock()
	if peerReady {
		if err := c.probe(); err != nil {
			return err
		}
	}
	m := method.Find(policy.NodeGetInfo)
	if !peerNodeKnown && peerReady && !nodeSkipped {
		result := peerConnection.askWithin(ctx, m, optionalCallLimit)
		err := s.learnNode(peer, result)
		if peerNodeKnown = err == nil; !peerNodeKnown && result.Status.Code() != codes.Unimplemented {
			// It may be the very fault that the newcomer was started to cure.
			s.log.Warn("cannot compare node IDs; admitting the new instance", "instance", in.id, "older", peer.id, "error", err)
		}
	}
	if !peerNodeKnown {
		return nil
	}
	result := c.askWithin(c.ctx, m, requiredCallLimit)
	if result.Status.Code() == codes.Unimplemented {
		result = wire.Result{} // counts as an empty node ID, which differs from the peer's
	}
	return s.learnNode(in, result)
}

func (c *connection) probe() error {
	m := method.Find(policy.Probe)
	result := c.askWithin(c.ctx, m, optionalCallLimit)
	if result.Status.Code() == codes.Unimplemented {
		return nil
	}
	var reply csi.ProbeResponse
	if err := decode(m, result, &reply); err != nil {
		return err
	}
	if ready := reply.GetReady(); ready != nil && !ready.GetValue() {
		return errors.New("its Probe says that it is not ready")
	}
	return nil
}

func (s *Set) learnNode(in *instance, result wire.Result) error {
	var reply csi.NodeGetInfoResponse
	if err := decode(method.Find(policy.NodeGetInfo), result, &reply); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	in.node = &nodeInfo{id: reply.GetNodeId(), topology: reply.GetAccessibleTopology().GetSegments()}
	return nil
}
