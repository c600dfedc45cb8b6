package plugins

import (
	"context"

	"github.com/csiward/csiward/plugins/internal/contain"
	"github.com/csiward/csiward/plugins/internal/panics"
	"github.com/csiward/csiward/plugins/policy"
)

// OpenBuiltin runs p in this process. A panic in it is returned as an error.
func OpenBuiltin(p policy.Policy, o Options) (_ Module, err error) {
	defer recoverInto(&err)
	log := func(line string) {
		if o.Log != nil {
			o.Log.Info("module log", "line", line)
		}
	}
	return &builtin{policy: p, manifest: policy.Configure(p, o.Config, log)}, nil
}

type builtin struct {
	policy   policy.Policy
	manifest *policy.Manifest
}

func (b *builtin) Manifest() *policy.Manifest { return b.manifest }

func (b *builtin) Decide(_ context.Context, e *policy.Event) (_ *policy.Decision, err error) {
	defer recoverInto(&err)
	if d := b.policy.Decide(e); d != nil {
		return d, nil
	}
	return &policy.Decision{}, nil
}

func (b *builtin) Close() error { return nil }

func recoverInto(err *error) {
	if r := recover(); r != nil {
		*err = contain.Reported(panics.Describe(r))
	}
}
