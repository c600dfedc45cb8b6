package broker

import (
	"context"
	"slices"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/config/yamldoc"
	"github.com/csiward/csiward/broker/internal/ops/admin"
	"github.com/csiward/csiward/plugins/policy"
	"github.com/csiward/csiward/policies"
)

// Health is a pod's probe. It fails if no broker is running or it hangs, never
// because of a driver or a policy. With ready, it also fails until every front
// socket is open. The text says what was found.
func (a Admin) Health(ctx context.Context, ready bool) (string, error) {
	found, err := admin.Health(ctx, a.dir(), ready)
	return found, forTerminal(err)
}

// Outline is what a deployment has to provide for a config.
type Outline struct {
	// Text is the file in UTF-8, with \n for line ends.
	Text                   string
	StateDir, HTTPEndpoint string
	Drivers                []DriverOutline
}

// DriverOutline is one driver of an [Outline].
type DriverOutline struct {
	Listen                string
	Instances             []string
	SeesMounts, Registers bool
	// Events, Volumes and Attachments are its uses of the Kubernetes API.
	Events, Volumes, Attachments bool
	// Policies are in the order of the file. A profile counts as one, named "profile: NAME".
	Policies []PolicyOutline
}

// PolicyOutline is one policy of a [DriverOutline].
type PolicyOutline struct {
	Name string
	// Wasm and Exec are absolute paths. A built-in has neither.
	Wasm, Exec string
	// VolumeContext is that of its match.
	VolumeContext map[string][]string
	// Devices is set if the policy looks for devices in the node's /dev.
	Devices bool
	// Watches is set for health, and Evicts if the policy may evict pods. Neither is for one that is off.
	Watches, Evicts bool
	// Lists is set for attachments, unless it is off.
	Lists bool
}

// ReadOutline reads and checks the configuration. Unlike [Validate], it loads
// no module and checks no settings.
func ReadOutline(c Config) (Outline, error) {
	s, err := c.inputs().Read()
	if err != nil {
		return Outline{}, err
	}
	o := Outline{Text: yamldoc.Decode(s.Text), StateDir: s.Config.StateDir, HTTPEndpoint: s.Config.HTTPEndpoint}
	for _, d := range s.Config.Drivers {
		o.Drivers = append(o.Drivers, outlineOf(d))
	}
	return o, nil
}

func outlineOf(d config.Driver) DriverOutline {
	o := DriverOutline{
		Listen: d.Listen, Instances: d.Instances, SeesMounts: d.SeesMounts, Registers: d.Register != nil,
		Events: d.Kubernetes.Events, Volumes: d.Kubernetes.Volumes, Attachments: d.Kubernetes.Attachments,
	}
	for _, p := range d.Policies {
		o.Policies = append(o.Policies, PolicyOutline{
			Name: p.Name, Wasm: p.Wasm, Exec: p.Exec, VolumeContext: p.Match.VolumeContext, Devices: awaitsDevices(p),
			Watches: p.Mode != config.Off && p.Use == "health", Evicts: p.Mode != config.Off && evicts(p),
			Lists: p.Mode != config.Off && p.Use == "attachments",
		})
	}
	if p := d.Profile; p != nil {
		o.Policies = slices.Insert(o.Policies, p.At, PolicyOutline{Name: "profile: " + p.Name, VolumeContext: p.Entry.Match.VolumeContext})
	}
	return o
}

func awaitsDevices(p config.Policy) bool {
	if p.Use != "diskcheck" {
		return false
	}
	key, _ := yamldoc.Parse("", []byte(p.SettingsJSON)).Root.Get("deviceKey").Text()
	return key != ""
}

// evicts asks a built-in for its grants, since it needs none in the config.
func evicts(p config.Policy) bool {
	grants := p.Grants
	if builtin := policies.New(p.Use); builtin != nil {
		grants = policy.Configure(builtin, &policy.Config{SettingsJson: p.SettingsJSON, SeesMounts: true}, func(string) {}).GetGrants()
	}
	return slices.Contains(grants, policy.Grant_EVICT)
}
