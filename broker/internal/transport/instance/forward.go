package instance

import (
	"context"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/plugins/policy"
)

// notReady is a ProbeResponse whose field ready is present and false.
const notReady = "\x0a\x00"

// Forward implements wire.Instances. A call that never reached an instance goes
// to the next. So does one that was lost with its connection, but only once,
// as it may be what killed the instance.
func (s *Set) Forward(ctx context.Context, m *method.Method, body []byte, f wire.Forwarding) wire.Result {
	if f.Waiting == nil {
		f.Waiting = func(bool) {}
	}
	var token string
	if m.Kind == policy.Kind_LIST {
		token = textField(m.NewRequest(), "starting_token", body)
	}
	limit, lost := s.waitLimit(), false
	for {
		f.Waiting(true)
		in, result := s.choose(ctx, limit, m, token, f.Prefer)
		again := false
		if in != nil {
			f.Waiting(false)
			result = s.call(ctx, in, true, m, body)
			if s.learn(in, m, result); m.Kind != policy.Kind_IDENTITY {
				s.noteRead(in, result)
			}
			again = result.Delivery == policy.Delivery_UNSENT && time.Now().Before(limit)
			if result.Delivery == policy.Delivery_LOST && !lost && !m.Changes() && (result.Left || !s.isReady(in)) {
				limit, lost, again = s.waitLimit(), true, true
			}
		}
		if again && ended(ctx) == codes.OK {
			continue
		}
		if lost && result.Delivery == policy.Delivery_UNSENT {
			result.Delivery = policy.Delivery_LOST
		}
		return result
	}
}

func (s *Set) isReady(in *instance) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return in.ready()
}

// choose waits for the instance that takes the call. If it returns none, the
// result is the broker's own answer.
func (s *Set) choose(ctx context.Context, limit time.Time, m *method.Method, token string, prefer wire.InstanceID) (*instance, wire.Result) {
	var (
		chosen, waitFor *instance
		result          wire.Result
		answered        bool
	)
	decided := func() bool {
		if result, answered = s.ownAnswer(m); answered {
			return true
		}
		identity, issued := s.tokens.get(digestOf(m.Name + token))
		if !issued {
			chosen, waitFor = s.preferred(prefer)
			return chosen != nil
		}
		switch waitFor = s.alive(identity); {
		case waitFor == nil || waitFor.refusing || waitFor.silent:
			result.Delivery = policy.Delivery_UNSENT
			result.Status = status.New(codes.Aborted, "csiward: the instance of the driver that issued starting_token has stopped; list again from the start")
			return true
		case waitFor.ready():
			chosen = waitFor
		}
		return chosen != nil
	}
	if s.await(ctx, limit, decided) {
		return chosen, result
	}
	// kubelet asks once, and deregisters the driver on an error.
	if m.Name == policy.NodeGetInfo {
		s.await(ctx, time.Time{}, func() bool { return decided() || !slices.ContainsFunc(s.instances, (*instance).starting) })
	}
	if chosen != nil {
		return chosen, result
	}
	return nil, s.unavailable(ctx, waitFor)
}

// starting reports whether it accepts connections and is not ready yet.
func (in *instance) starting() bool { return in.listed && in.open > 0 && !in.refusing && !in.refused }

// ownAnswer answers from the cache, and for a driver that is away. It needs s.mu.
func (s *Set) ownAnswer(m *method.Method) (wire.Result, bool) {
	if m.Name == policy.Probe && s.newest() == nil {
		return wire.Result{Body: []byte(notReady), Delivery: policy.Delivery_UNSENT}, true
	}
	if !m.Cached || s.known == nil {
		return wire.Result{}, false
	}
	a := s.known.answers[m]
	if (!a.cacheable || s.bypassed) && s.newest() != nil {
		return wire.Result{}, false
	}
	a.result.Header, a.result.Trailer = maps.Clone(a.result.Header), maps.Clone(a.result.Trailer)
	return a.result, true
}

// learn keeps what later calls need from a reply.
func (s *Set) learn(in *instance, m *method.Method, result wire.Result) {
	switch {
	case !result.OK():
	case m.Cached:
		s.update(func() {
			if in.connection != nil {
				in.connection.keep(m, result)
			}
		})
		s.stopSkipping(m)
	case m.Kind == policy.Kind_LIST:
		if token := textField(m.NewReply(), "next_token", result.Body); token != "" {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.tokens.put(digestOf(m.Name+token), in.file.Identity)
		}
	}
}

// textField reads one string field of an encoded message of the given kind,
// without decoding the rest: a listing can be large.
func textField(kind proto.Message, name protoreflect.Name, body []byte) string {
	field := kind.ProtoReflect().Descriptor().Fields().ByName(name)
	var text []byte
	for field != nil && len(body) > 0 {
		number, wireType, size := protowire.ConsumeField(body)
		if size < 0 {
			return ""
		}
		if number == field.Number() && wireType == protowire.BytesType {
			_, _, tagSize := protowire.ConsumeTag(body)
			text, _ = protowire.ConsumeBytes(body[tagSize:])
		}
		body = body[size:]
	}
	return string(text)
}
