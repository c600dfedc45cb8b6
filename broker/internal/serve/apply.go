package serve

import (
	"cmp"
	"slices"

	"github.com/csiward/csiward/broker/internal/admin"
	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/load"
	"github.com/csiward/csiward/broker/internal/report"
	"github.com/csiward/csiward/broker/internal/state"
)

// apply puts c in force, and hands each of its loaded drivers to the driver
// that will release it. A driver is the same while its front socket is.
func (b *broker) apply(c configuration, rejected error) {
	kept := map[string]*driver{}
	for _, d := range b.configured() {
		if slices.ContainsFunc(c.Config.Drivers, func(next config.Driver) bool { return next.Listen == d.listen && !d.renamedBy(next) }) {
			kept[d.listen] = d
		} else {
			d.log.Info("the driver has left the config; its front closes once its calls have ended")
			d.retire()
		}
	}
	b.mu.Lock()
	b.running, b.rejected = c, rejected
	b.mu.Unlock()
	b.persist(c)
	b.endpoint.Listen(c.Config.HTTPEndpoint)
	for _, loaded := range c.loaded {
		s := setup{Driver: loaded, bypassAll: c.Config.Bypass, own: ownSockets(c.Config)}
		if d := kept[loaded.Listen]; d != nil {
			d.use(s)
		} else {
			b.startDriver(s)
		}
	}
	b.announce(c)
}

func ownSockets(c *config.Config) []string {
	var own []string
	for _, d := range c.Drivers {
		own = append(own, d.Listen)
	}
	return own
}

// persist writes to stateDir what belongs to c. A failure costs the operator
// conveniences and is alerted on, but no call.
func (b *broker) persist(c configuration) {
	var err error
	if _, _, before := b.snapshot(); b.admin == nil || before != nil {
		err = b.dir.Writable()
	}
	if b.locked && b.admin == nil {
		var listenErr error
		b.admin, listenErr = admin.Listen(b.dir, b, b.Log)
		err = cmp.Or(err, listenErr)
	}
	err = cmp.Or(err, b.switches.Flush(), b.dir.SavePolicyNames(policyNames(c.loaded)))
	b.follower.unsaved = b.onTrial(c)
	if c.Kind == report.FromFile && c.loaded.Broken() == 0 && !b.follower.unsaved {
		good := state.LastGood{File: c.File, Text: c.Text, Wasm: map[string]string{}}
		for _, p := range c.loaded.All() {
			if p.Config.Wasm != "" && p.Mode != config.Off {
				good.Wasm[p.Config.Wasm] = p.Digest
			}
		}
		err = cmp.Or(err, b.dir.SaveLastGood(good))
	}
	b.setUnwritable(cmp.Or(err, b.journalErr))
}

func (b *broker) setUnwritable(err error) {
	b.mu.Lock()
	before := b.unwritable
	b.unwritable = err
	b.mu.Unlock()
	switch {
	case err != nil && before == nil:
		b.Log.Error("THE STATE DIRECTORY CANNOT BE WRITTEN; calls are served all the same, but what the broker knows is lost at a restart",
			"stateDir", b.dir.Path(), "error", err)
	case err == nil && before != nil:
		b.Log.Info("the state directory can be written again", "stateDir", b.dir.Path())
	}
}

func policyNames(l load.Loaded) []string {
	var names []string
	for _, p := range l.All() {
		names = append(names, p.Config.Name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (b *broker) announce(c configuration) {
	for d, p := range c.loaded.All() {
		log := b.Log.With("listen", d.Listen, "policy", p.Config.Name)
		switch {
		case p.Broken() != nil:
			log.Error("the policy is broken; onError decides its calls while it is loaded again", "error", p.Broken())
		case p.Fresh:
			log.Info("policy loaded", "runtime", runtimeOf(p.Config), "mode", p.Mode)
			for _, warning := range p.Warnings {
				log.Warn("the policy warns", "warning", warning.String())
			}
		}
		if p.Fresh && p.Config.EnforceOn != nil && b.NodeName == "" {
			log.Warn("NODE_NAME is not set, so enforceOn leaves the policy observing")
		}
	}
	if c.Kind == report.FromFile && c.Config.StateDir != b.dir.Path() {
		b.Log.Warn("stateDir changes only at a restart", "running", b.dir.Path(), "configured", c.Config.StateDir)
	}
	if c.Config.Bypass {
		b.Log.Warn("bypass: true is set; no policy acts")
	}
	b.Log.Info("config in force", "source", c.Kind, "sha256", c.Digest(), "drivers", len(c.loaded))
}

func runtimeOf(p *config.Policy) string {
	switch {
	case p.Wasm != "":
		return "wasm"
	case p.Exec != "":
		return "exec"
	default:
		return "built-in"
	}
}

func (b *broker) snapshot() (running configuration, rejected, unwritable error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.running, b.rejected, b.unwritable
}

func (b *broker) allDrivers() []*driver {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.drivers)
}

// configured returns the drivers of the config in force.
func (b *broker) configured() []*driver {
	return slices.DeleteFunc(b.allDrivers(), (*driver).retired)
}
