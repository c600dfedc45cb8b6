package policytest

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/csiward/csiward/broker/internal/core/evidence"
	"github.com/csiward/csiward/broker/internal/csi/call"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/broker/internal/policytest/cases"
	"github.com/csiward/csiward/broker/internal/policytest/csiyaml"
	"github.com/csiward/csiward/plugins/policy"
)

// driver is a scripted driver, and the reservation on its one instance. A call that
// has no scripted answer succeeds.
type driver struct {
	run         *caseRun
	description *policy.Driver
	answers     []cases.Answer
	// disk is that of the latest answer, until the next call.
	disk *policy.Disk
	// deaths counts the instances that have been replaced.
	deaths int
	// acquireErr, if set, fails the next Acquire.
	acquireErr error
}

func newDriver(s *caseRun) *driver {
	d := &driver{run: s, description: s.Driver.CloneVT()}
	reports := slices.ContainsFunc(s.Calls(), func(call *cases.Case) bool { return call.Facts.Reported != nil })
	for _, needed := range []string{"GET_VOLUME", "LIST_VOLUMES_PUBLISHED_NODES"} {
		if has := &d.description.ControllerCapabilities; reports && !slices.Contains(*has, needed) {
			*has = append(*has, needed)
		}
	}
	return d
}

func (d *driver) Driver() *policy.Driver { return d.description }

func (d *driver) Instance() wire.InstanceID {
	return wire.InstanceID(fmt.Sprint("instance-", d.deaths+1))
}

func (d *driver) Gone(id wire.InstanceID) bool { return id != d.Instance() }

func (*driver) AwaitConnectedOrGone(context.Context, wire.InstanceID) {}

func (*driver) Release() {}

func (d *driver) Acquire(context.Context, wire.Route) (wire.Reservation, error) {
	if err := d.acquireErr; err != nil {
		d.acquireErr = nil
		return nil, err
	}
	return d, nil
}

func (d *driver) Forward(ctx context.Context, m *method.Method, body []byte, _ wire.Forwarding) wire.Result {
	if m.Name == policy.ControllerGetVolume && m != d.run.Method {
		return d.report()
	}
	defer func() { d.acquireErr = nil }() // only calls that change state look for another instance
	return d.Call(ctx, m, body)
}

func (d *driver) Call(_ context.Context, m *method.Method, body []byte) wire.Result {
	a := d.next(m)
	d.run.answering(a)
	d.disk = a.Disk
	result := wire.Result{Delivery: policy.Delivery_LOST}
	switch a.Delivery {
	case cases.Unsent:
		result.Delivery, result.Status = policy.Delivery_UNSENT, failure(a.Code, cmp.Or(a.Message, "no instance of the driver is ready"))
		d.acquireErr = result.Status.Err()
		return result
	case cases.Answered:
		result.Delivery, result.Status = policy.Delivery_ANSWERED, failure(a.Code, cmp.Or(a.Message, "the driver failed"))
	case cases.Died:
		d.deaths++
		fallthrough
	default:
		result.Status = failure(a.Code, cmp.Or(a.Message, "the connection to the driver broke"))
	}
	request := m.NewRequest()
	_ = proto.Unmarshal(body, request) // a damaged one shows in the diff
	d.run.got.requests = append(d.run.got.requests, cases.Sent{Method: m, Request: request})
	d.updateMounts(m, body, a)
	if result.OK() && a.Reply != nil {
		result.Body = encode(a.Reply)
	} else if result.OK() {
		result.Body = encode(d.usualReply(m))
	}
	return result
}

func failure(code policy.Code, message string) *status.Status {
	if code == policy.Code_OK {
		return nil
	}
	return status.New(codes.Code(code), message) //nolint:gosec // both are gRPC codes
}

// next takes the method's next answer. The last one is given again and again.
func (d *driver) next(m *method.Method) cases.Answer {
	forMethod := func(a cases.Answer) bool { return a.To == m }
	i := slices.IndexFunc(d.answers, forMethod)
	if i < 0 {
		return cases.Answer{To: m, Delivery: cases.Answered}
	}
	a := d.answers[i]
	if slices.ContainsFunc(d.answers[i+1:], forMethod) {
		d.answers = slices.Delete(d.answers, i, i+1)
	}
	return a
}

// updateMounts changes the mount table as the answer says, or as an OK would.
func (d *driver) updateMounts(m *method.Method, body []byte, a cases.Answer) {
	decoded := call.Decode(m, body)
	if decoded == nil || !m.Node || m.Subject == "" {
		return
	}
	r, table, stated := decoded.Request, d.run.mountTable, &d.run.Facts
	path := evidence.KeyOf(m.Subject, r).Location
	bind, brokenStage := table.bindOf(r.StagingPath, !stated.Unstaged && stated.Staging != nil && r.AccessType != policy.AccessType_BLOCK)
	switch now := table.Look(path); {
	case !now.Evidence:
	case a.Leaves != nil:
		table.set(path, *a.Leaves)
	case a.Code != policy.Code_OK, m.SetsUp() && now.Mounted:
	case m.Teardown() && m.Subject == method.Publish:
		table.set(path, cases.PathState{State: cases.Absent})
	case m.Teardown(), m.Subject == method.Stage && r.AccessType == policy.AccessType_BLOCK:
		table.set(path, cases.PathState{State: cases.Empty})
	case m.Subject == method.Publish && brokenStage:
		table.set(path, bind)
	default:
		options := policy.SplitFlags(r.MountFlags)
		if r.Readonly && !slices.Contains(options, "ro") {
			options = append([]string{"ro"}, options...)
		}
		table.set(path, cases.PathState{State: cases.Mounted, FsType: r.FsType, Options: options})
	}
}

func (d *driver) usualReply(m *method.Method) proto.Message {
	reply, is := m.NewReply(), d.description
	switch m.Name {
	case policy.GetPluginInfo:
		return &csi.GetPluginInfoResponse{Name: is.Name, VendorVersion: is.Version}
	case policy.NodeGetInfo:
		return &csi.NodeGetInfoResponse{NodeId: csiyaml.Node}
	case policy.CreateVolume:
		return &csi.CreateVolumeResponse{Volume: &csi.Volume{VolumeId: csiyaml.Volume}}
	}
	csiyaml.SetCapabilities(reply, map[string][]string{
		policy.GetPluginCapabilities: is.PluginCapabilities, policy.ControllerGetCapabilities: is.ControllerCapabilities,
		policy.GroupControllerGetCapabilities: is.GroupControllerCapabilities, policy.NodeGetCapabilities: is.NodeCapabilities,
	}[m.Name])
	return reply
}

// report answers the lookup behind a fact, which is no request of the policy's.
func (d *driver) report() wire.Result {
	reported := cmp.Or(d.run.Facts.Reported, &cases.Reported{})
	result := wire.Result{Delivery: policy.Delivery_ANSWERED, Status: failure(reported.Code, "the driver failed")}
	if result.OK() {
		result.Body = encode(&csi.ControllerGetVolumeResponse{Status: &csi.ControllerGetVolumeResponse_VolumeStatus{PublishedNodeIds: reported.NodeIDs}})
	}
	return result
}
