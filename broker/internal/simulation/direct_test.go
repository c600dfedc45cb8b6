package simulation

import (
	"context"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// callDirectly sends a request straight to the newest instance. The broker learns nothing of it.
func (w *world) callDirectly(ctx context.Context, s step, r request) *status.Status {
	w.mu.Lock()
	in := w.newest()
	var f fault
	if s.aim == r.method.Subject && len(s.faults) > 0 && !w.healed {
		f = s.faults[0]
	}
	if in == nil || f.fate == neverSent || ctx.Err() != nil {
		w.mu.Unlock()
		return status.New(codes.Unavailable, "the driver is away")
	}
	w.rpcs++
	w.record(remark(fmt.Sprintf("past the broker: rpc %d to %s: %s", w.rpcs, in.id, r)))
	job := w.begin(in, w.rpcs, r, f)
	w.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, patience(r))
	defer cancel()
	result := status.New(codes.Unavailable, "the connection broke")
	if f.fate != replyLost {
		select {
		case <-job.done:
			result = job.status()
		case <-ctx.Done():
		case <-in.died:
		}
	}
	w.locked(func() { w.record(remark(fmt.Sprintf("past the broker: rpc %d ends %s", job.id, result.Code()))) })
	return result
}
