package simulation

import (
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/plugins/policy"
)

const driverName = "model"

// backend is the driver of both controller pods. It is always there, and gives up work that is cancelled.
type backend struct{ *controllers }

func (backend) Driver() *policy.Driver                                          { return &policy.Driver{Name: driverName} }
func (backend) Gone(instanceID) bool                                            { return false }
func (backend) AwaitConnectedOrGone(context.Context, instanceID)                {}
func (backend) Instance() instanceID                                            { return "instance" }
func (backend) Release()                                                        {}
func (b backend) Acquire(context.Context, wire.Route) (wire.Reservation, error) { return b, nil }

func (b backend) Forward(ctx context.Context, m *method.Method, body []byte, _ wire.Forwarding) wire.Result {
	return b.Call(ctx, m, body)
}

func (b backend) Call(ctx context.Context, m *method.Method, _ []byte) wire.Result {
	if ctx.Err() != nil {
		return wire.Result{Status: status.FromContextError(ctx.Err()), Delivery: policy.Delivery_UNSENT}
	}
	c := ctx.Value(callKey{}).(*sidecarCall)
	var next outcome
	b.mu.Lock()
	if len(c.outcomes) > 0 {
		next, c.outcomes = c.outcomes[0], c.outcomes[1:]
	}
	b.record("call %d:   %s reaches the driver", c.id, m.Name)
	b.checkSent(c)
	c.atDriver = true
	b.mu.Unlock()

	finished := sleep(ctx, leastWork+next.takes)

	b.mu.Lock()
	defer b.mu.Unlock()
	c.atDriver = false
	if !finished {
		return wire.Result{Status: status.FromContextError(ctx.Err()), Delivery: policy.Delivery_LOST}
	}
	b.record("call %d:   the driver answers %s", c.id, next.code)
	if next.code != codes.OK {
		return wire.Result{Status: status.New(next.code, "the backend failed"), Delivery: policy.Delivery_ANSWERED}
	}
	b.checkDone(m)
	return wire.Result{Body: filled(m.NewReply()), Delivery: policy.Delivery_ANSWERED}
}

// filled encodes the message with a value in each of its strings and capabilities, and with a
// field that the spec lacks. By that field a reply is known to come from the driver.
func filled(message proto.Message) []byte {
	m := message.ProtoReflect()
	capability := protoreflect.ValueOfMessage((&csi.VolumeCapability{}).ProtoReflect())
	for i := range m.Descriptor().Fields().Len() {
		switch field := m.Descriptor().Fields().Get(i); {
		case field.Name() == "node_id":
			m.Set(field, protoreflect.ValueOfString(theNode))
		case field.Name() == "volume":
			m.Set(field, protoreflect.ValueOfMessage((&csi.Volume{VolumeId: "created", CapacityBytes: 1}).ProtoReflect()))
		case field.Name() == "volume_capability":
			m.Set(field, capability)
		case field.Name() == "volume_capabilities":
			m.Mutable(field).List().Append(capability)
		case field.Kind() == protoreflect.StringKind && !field.IsList():
			m.Set(field, protoreflect.ValueOfString(driverName))
		}
	}
	m.SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 999, protowire.VarintType), 1))
	body, err := proto.Marshal(message)
	if err != nil {
		panic(err)
	}
	return body
}
