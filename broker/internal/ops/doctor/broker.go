package doctor

import (
	"fmt"
	"slices"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/ops/report"
)

// broker checks what all drivers share.
func (e *exam) broker(s report.Status) {
	if s.State.Problem != "" {
		e.find(report.StateDirSick, "The state directory cannot be written, so nothing is undone and a restart would lose the journal.",
			"Free space on its disk, thaw or repair it, or fix its owner. The broker then catches up by itself; do not restart it.").
			saw("%s: %s", s.State.Dir, s.State.Problem)
	}
	e.config(s.Config)
	if s.BypassAll {
		e.find(report.BypassOn, "The config bypasses every policy.", "Remove bypass: true from the config once it is no longer needed.").
			saw("bypass: true is in %s", s.Config.File)
	}
	for _, rule := range s.Bypasses {
		f := e.find(report.BypassOn, "A bypass is on, and lasts across restarts.", "Lift it once it is no longer needed:")
		f.saw("%s, set %s", rule.Scope, e.ago(rule.Since))
		f.Commands = []string{"csiward bypass off"}
	}
}

func (e *exam) config(c report.Config) {
	if len(c.Problems) == 0 {
		return
	}
	summary := "The config file is bad, so an earlier config is in force."
	if c.Source == report.NoPolicies {
		summary = "The config file is bad, so the broker runs with no policies, and refuses creates, deletes and expansions."
	}
	f := e.find(report.ConfigBad, summary, "Fix the file; the broker loads it by itself. Run csiward validate before the next rollout.")
	f.Evidence = append(f.Evidence, c.Problems...)
}

const keepGuard = "It may be what keeps volumes from being deleted, so do not bypass it by name."

func (d Driver) guardsDeletes(policy string) bool {
	return slices.ContainsFunc(d.Policies, func(p report.Policy) bool { return p.Name == policy && p.GuardsDeletes })
}

// findBroken offers a bypass of the policy, unless that could cost a volume.
func (e *exam) findBroken(kind report.Kind, policy, summary, mend string) finding {
	if e.driver.guardsDeletes(policy) {
		return e.find(kind, summary, mend+" "+keepGuard)
	}
	return e.find(kind, summary, mend+" This takes it out meanwhile:").run("csiward bypass on --policy", policy)
}

// policies checks what the config asks of one driver.
func (e *exam) policies() {
	for _, p := range e.driver.Policies {
		if p.Broken != "" && p.Mode != config.Off {
			e.findBroken(report.PolicyBroken, p.Name, fmt.Sprintf("The module of policy %s does not load.", p.Name),
				"Put a good file in its place, and the broker loads it. Under onError: reject its calls fail until then.").saw("%s: %s", p.Module, p.Broken)
		}
	}
	for _, warning := range e.driver.Warnings {
		e.find(report.HarmfulSetting, "A setting harms this driver.", "Change the setting as the warning says, or use profile: auto, which has no such setting.").saw("%s", warning)
	}
	for _, k := range e.driver.Kubernetes {
		if k.Problem != "" {
			e.find(report.KubernetesDown, fmt.Sprintf("The option kubernetes.%s does not work.", k.Option),
				"Add the RBAC rule, or restore the way to the API server. No restart is needed.").saw("%s", k.Problem)
		}
	}
}
