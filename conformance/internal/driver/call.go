package driver

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"os"
	"path"
	"syscall"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/csiward/csiward/conformance/internal/calllog"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/internal/slice"
)

// call is a running RPC. Handlers find it in their context.
type call struct {
	calllog.Call
	matches []*cueMatch
}

type callKey struct{}

func callOf(ctx context.Context) *call {
	c, _ := ctx.Value(callKey{}).(*call)
	return c
}

// cued returns the call's first cue for the fault, or nil.
func (c *call) cued(fault cue.Fault) *cueMatch {
	return slice.Find(c.matches, func(h *cueMatch) bool { return h.Fault == fault })
}

func (d *driver) intercept(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (reply any, err error) {
	message, _ := request.(proto.Message)
	err = d.handle(ctx, message, func(ctx context.Context) error {
		if err := checkRequired(callOf(ctx).Method, message.ProtoReflect()); err != nil {
			return err
		}
		reply, err = handler(ctx, request)
		return err
	})
	return reply, err
}

// handle records a call, and does its work as the cues allow.
func (d *driver) handle(ctx context.Context, request proto.Message, work func(context.Context) error) error {
	c, err := d.describe(ctx, request)
	if err != nil {
		return err
	}
	if err := c.Record(d.log); err != nil {
		return err
	}
	answer := status.Convert(d.perform(context.WithValue(ctx, callKey{}, c), c, work))
	c.End, c.Code, c.Message = time.Now(), cue.Code(answer.Code()), answer.Message()
	if err := c.Record(d.log); err != nil {
		return err
	}
	return answer.Err()
}

// exclusive has the methods that refuse a second call for the same attachment or path.
// Like a real driver's, this lock covers one instance only.
var exclusive = map[string]bool{
	"NodeStageVolume": true, "NodeUnstageVolume": true, "NodePublishVolume": true, "NodeUnpublishVolume": true,
	"ControllerPublishVolume": true, "ControllerUnpublishVolume": true,
}

func (d *driver) perform(ctx context.Context, c *call, work func(context.Context) error) error {
	if exclusive[c.Method] {
		key := struct{ volumeID, nodeID, path string }{c.VolumeID, c.NodeID, c.Path}
		if _, busy := d.pending.LoadOrStore(key, true); busy {
			return status.Errorf(codes.Aborted, "an operation is pending for volume %q", c.VolumeID)
		}
		defer d.pending.Delete(key)
	}
	c.matches = d.cueList.take(&c.Call)
	defer d.cueList.finish(&c.Call, c.matches)
	for _, h := range c.matches {
		if err := d.before(ctx, h); err != nil {
			return err
		}
	}
	err := work(ctx)
	if h := c.cued(cue.WrongCode); h != nil && err != nil {
		return status.Error(h.Status().Code(), status.Convert(err).Message())
	}
	if h := c.cued(cue.FailAfter); h != nil && err == nil {
		return h.Status().Err()
	}
	if h := c.cued(cue.HangAfter); h != nil && err == nil {
		return d.wait(context.WithoutCancel(ctx), h)
	}
	if _, coded := status.FromError(err); !coded {
		return status.Error(codes.Internal, err.Error())
	}
	return err
}

func (d *driver) before(ctx context.Context, h *cueMatch) error {
	switch {
	case h.Fault == cue.Fail, h.Fault == cue.BusyNode && h.runningOnNode > 1:
		return h.Status().Err()
	case h.Fault == cue.OutOfMemory && h.running > h.Limit:
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		os.Exit(128 + int(syscall.SIGKILL)) // a container's first process cannot kill itself
	case h.Fault == cue.Slow:
		return d.wait(ctx, h)
	case h.Fault == cue.Hang:
		return d.wait(context.WithoutCancel(ctx), h)
	}
	return nil
}

func (d *driver) wait(ctx context.Context, h *cueMatch) error {
	var elapsed <-chan time.Time
	if h.For > 0 {
		elapsed = time.After(h.For)
	}
	select {
	case <-elapsed:
	case <-h.replaced:
	case <-ctx.Done():
	case <-d.abandoned:
		return status.Error(codes.Unavailable, "the driver is stopping")
	}
	h.uncounted = ctx.Err() != nil
	return status.FromContextError(ctx.Err()).Err()
}

func (d *driver) describe(ctx context.Context, request proto.Message) (*call, error) {
	wire, err := proto.MarshalOptions{Deterministic: true}.Marshal(request)
	if err != nil {
		return nil, err
	}
	method, _ := grpc.Method(ctx)
	digest := sha256.Sum256(wire)
	c := &call{Call: calllog.Of(path.Base(method), request)}
	c.ID, c.Instance, c.Digest, c.Start = rand.Text(), d.options.instance, hex.EncodeToString(digest[:]), time.Now()
	if r, ok := request.(interface{ GetReadonly() bool }); ok {
		c.Readonly = r.GetReadonly()
	}
	if r, ok := request.(interface{ GetVolumeCapability() *csi.VolumeCapability }); ok {
		c.MountFlags = r.GetVolumeCapability().GetMount().GetMountFlags()
	}
	return c, nil
}

// required has the fields that a method refuses to go without, before it looks at anything else.
// An empty ID of a volume or a snapshot is also refused wherever that is looked up.
var required = map[string][]protoreflect.Name{
	"CreateVolume":               {"name", "volume_capabilities"},
	"DeleteVolume":               {"volume_id"},
	"ValidateVolumeCapabilities": {"volume_capabilities"},
	"ControllerExpandVolume":     {"capacity_range"},
	"ControllerPublishVolume":    {"node_id", "volume_capability"},
	"ControllerUnpublishVolume":  {"volume_id"},
	"ControllerGetNodeInfo":      {"node_id"},
	"CreateSnapshot":             {"name"},
	"DeleteSnapshot":             {"snapshot_id"},
	"CreateVolumeGroupSnapshot":  {"name", "source_volume_ids"},
	"DeleteVolumeGroupSnapshot":  {"group_snapshot_id"},
	"GetVolumeGroupSnapshot":     {"group_snapshot_id"},
	"NodeStageVolume":            {"staging_target_path", "volume_capability"},
	"NodeUnstageVolume":          {"volume_id", "staging_target_path"},
	"NodePublishVolume":          {"volume_id", "target_path", "volume_capability"},
	"NodeUnpublishVolume":        {"volume_id", "target_path"},
	"NodeGetVolumeStats":         {"volume_id", "volume_path"},
	"NodeExpandVolume":           {"volume_id", "volume_path"},
}

func checkRequired(method string, request protoreflect.Message) error {
	for _, name := range required[method] {
		if !request.Has(request.Descriptor().Fields().ByName(name)) {
			return missing(string(name))
		}
	}
	return nil
}

// find looks up a volume or a snapshot.
func find[T any](all map[string]T, kind, id string) (T, error) {
	found, exists := all[id]
	switch {
	case id == "":
		return found, missing(kind + "_id")
	case !exists:
		return found, notFound(kind, id)
	}
	return found, nil
}

func missing(field string) error {
	return status.Errorf(codes.InvalidArgument, "%s is required", field)
}

func notFound(kind, id string) error {
	return status.Errorf(codes.NotFound, "%s %q not found", kind, id)
}
