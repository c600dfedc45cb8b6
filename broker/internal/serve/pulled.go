package serve

import (
	"slices"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/modules"
	"github.com/csiward/csiward/broker/internal/registry"
)

// references returns the modules that the config takes from registries.
func references(c *config.Config) (refs []registry.Reference) {
	for _, d := range c.Drivers {
		for _, p := range d.Policies {
			if ref, ok := p.Reference(); ok {
				refs = append(refs, ref)
			}
		}
	}
	return refs
}

func sums(refs []registry.Reference) []string {
	all := make([]string, len(refs))
	for i, ref := range refs {
		all[i] = ref.Sum()
	}
	return all
}

// awaitsReplacement reports whether a policy's module has not come from its registry, while
// the last good config has another under that name. That one then serves, as it did before the restart.
func (b *broker) awaitsReplacement(p *modules.Policy) bool {
	if _, pulled := p.Config.Reference(); !pulled {
		return false
	}
	saved, err := b.Inputs.lastGood(b.dir)
	return err == nil && slices.ContainsFunc(saved.Config.Drivers, func(d config.Driver) bool {
		return slices.ContainsFunc(d.Policies, func(old config.Policy) bool { return old.Name == p.Config.Name && old.Wasm != p.Config.Wasm })
	})
}
