// Package policies lists csiward's built-in policies. Each is written on the
// public SDK alone, in a folder of its own name.
//
// These packages serve the broker, and are not a Go API: only plugins/policy and plugins/module are.
package policies

import (
	"maps"
	"slices"

	"github.com/csiward/csiward/plugins/policy"
	"github.com/csiward/csiward/policies/attachlimit"
	"github.com/csiward/csiward/policies/attachments"
	"github.com/csiward/csiward/policies/confirm"
	"github.com/csiward/csiward/policies/deadline"
	"github.com/csiward/csiward/policies/diskcheck"
	"github.com/csiward/csiward/policies/errors"
	"github.com/csiward/csiward/policies/health"
	"github.com/csiward/csiward/policies/hold"
	"github.com/csiward/csiward/policies/limits"
	"github.com/csiward/csiward/policies/lists"
	"github.com/csiward/csiward/policies/mountcheck"
	"github.com/csiward/csiward/policies/nodeid"
	"github.com/csiward/csiward/policies/readonly"
	"github.com/csiward/csiward/policies/republish"
	"github.com/csiward/csiward/policies/retry"
	"github.com/csiward/csiward/policies/rollback"
)

func builtins() map[string]func() policy.Policy {
	return map[string]func() policy.Policy{
		"attachlimit": attachlimit.New,
		"attachments": attachments.New,
		"confirm":     confirm.New,
		"deadline":    deadline.New,
		"diskcheck":   diskcheck.New,
		"errors":      errors.New,
		"health":      health.New,
		"hold":        hold.New,
		"limits":      limits.New,
		"lists":       lists.New,
		"mountcheck":  mountcheck.New,
		"nodeid":      nodeid.New,
		"readonly":    readonly.New,
		"republish":   republish.New,
		"retry":       retry.New,
		"rollback":    rollback.New,
	}
}

// Names returns the names that `use:` accepts, sorted.
func Names() []string { return slices.Sorted(maps.Keys(builtins())) }

// New returns the built-in with this name, not yet configured, or nil.
func New(name string) policy.Policy {
	if build, ok := builtins()[name]; ok {
		return build()
	}
	return nil
}
