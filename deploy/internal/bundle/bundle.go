// Package bundle checks a config file and packs it, with its modules, for a ConfigMap.
package bundle

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/csiward/csiward/broker"
	"github.com/csiward/csiward/internal/printable"
	"github.com/csiward/csiward/internal/slice"
)

// Bundle is the content of a ConfigMap, and what it needs of the pod.
type Bundle struct {
	// Texts are the config, under ConfigKey, and its own profiles. They and the gzipped Modules have the names by which it refers to them.
	Texts   map[string]string
	Modules Files
	// Parts are further ConfigMaps, for modules that do not fit in one.
	Parts  []Files
	Access Access
	// Lists is set if a policy lists attachments. It needs a token, and beyond the attacher's rights only Access.FailedMounts.
	Lists bool
	// Notes is set if a policy that the config names itself keeps notes about controller calls.
	Notes bool
	// Devices is set if a policy needs the node's /dev.
	Devices bool
	// InImage are the modules that the image has to supply.
	InImage []string
	// PodPolicies match on keys that kubelet sends only with podInfoOnMount.
	PodPolicies []string
	// MatchesEphemeral is set if one of those is the key that the API server cannot stand in for.
	MatchesEphemeral bool
	Warnings         []string

	file    string
	node    bool
	outline broker.Outline
}

// Access is what the broker uses the API server for.
type Access struct{ Events, Volumes, Attachments, Pods, Evictions, FailedMounts bool }

// Any reports whether the broker uses the API server.
func (a Access) Any() bool { return a != Access{} }

// Default returns the config of a workload for which none is given.
func Default() *Bundle {
	return &Bundle{Texts: map[string]string{ConfigKey: "policies:\n  - {profile: auto, mode: observe}\n"}}
}

// UsesFUSE says what the profiles, the config's own too, know of a driver that has one of these names.
func (b *Bundle) UsesFUSE(names []string) (fuse, known bool) { return b.outline.UsesFUSE(names) }

// MayList is [broker.Outline.MayList].
func (b *Bundle) MayList(names []string) bool { return b.outline.MayList(names) }

// placeholderFlags gives each flag a value that no file has, which shows what the file sets itself.
func placeholderFlags(file string, seesMounts bool) broker.Config {
	return broker.Config{File: file, Flags: broker.Flags{
		Endpoint: "/csiward-inject/front", CSIAddress: "/csiward-inject/driver", StateDir: "/csiward-inject/state", SeesMounts: seesMounts,
	}}
}

// Load checks a file as a node's or a controller's broker would load it, which
// runs its Wasm modules, and packs it.
func Load(ctx context.Context, file string, node bool) (*Bundle, error) {
	outline, err := broker.LoadOutline(ctx, placeholderFlags(file, node))
	if err != nil {
		return nil, err
	}
	if len(outline.Drivers) != 1 {
		return nil, fmt.Errorf("%s has %d drivers, and a sidecar serves one; write only its policies", file, len(outline.Drivers))
	}
	d := outline.Drivers[0]
	if d.Registers {
		return nil, fmt.Errorf("%s has register, but the driver's own registrar stays in the pod; remove that key", file)
	}
	b := &Bundle{file: file, node: node, outline: outline, Warnings: outline.Warnings}
	b.Access = Access{Events: d.Events, Pods: d.Pods && node, Volumes: d.Volumes, Attachments: d.Attachments}
	if err := b.collectNeeds(d.Policies); err != nil {
		return nil, err
	}
	return b, b.pack(d.Policies)
}

// collectNeeds notes what each policy needs, and refuses a module that a ConfigMap cannot carry.
func (b *Bundle) collectNeeds(policies []broker.PolicyOutline) error {
	for _, p := range policies {
		if module := p.Wasm + p.Exec; strings.HasPrefix(module, imageDir) {
			b.InImage = append(b.InImage, module)
		} else if p.Exec != "" {
			return fmt.Errorf("%s: policy %s is a go-plugin program, which a ConfigMap cannot carry; %s", b.file, p.Name, imageAdvice("exec", p.Exec))
		}
		if err := b.noteMissing(p); err != nil {
			return err
		}
		b.Devices, b.Lists, b.Notes = b.Devices || p.Devices, b.Lists || p.Lists, b.Notes || p.Notes
		b.Access.Volumes = b.Access.Volumes || p.Volumes
		b.Access.Evictions = b.Access.Evictions || p.Evicts && b.node
		for _, text := range slices.AppendSeq(p.Conditions, maps.Keys(p.VolumeContext)) {
			if podKey.MatchString(text) {
				b.PodPolicies = slice.Distinct(append(b.PodPolicies, p.Name))
				b.MatchesEphemeral = b.MatchesEphemeral || strings.Contains(text, "csi.storage.k8s.io/ephemeral")
			}
		}
	}
	return nil
}

var podKey = regexp.MustCompile(`csi\.storage\.k8s\.io/(pod\.|serviceAccount\.name|ephemeral)`)

// noteMissing accepts that a module which the image or a registry supplies is out of reach here.
func (b *Bundle) noteMissing(p broker.PolicyOutline) error {
	module := p.Wasm + p.Exec
	inImage := strings.HasPrefix(module, imageDir) && isAbsent(module)
	switch {
	case p.Missing == "":
		return nil
	case !inImage && !strings.HasPrefix(module, registryScheme):
		return errors.New(p.Missing)
	case p.Off:
		return nil
	}
	why, rights := p.Missing, "read PersistentVolumes"
	if inImage {
		why = fmt.Sprintf("%s: policy %s: %s is only in the image", b.file, p.Name, printable.Line(module))
	}
	if p.Notes {
		rights += " and keep a controller's notes"
	}
	b.Warnings = append(b.Warnings, fmt.Sprintf("%s; so its settings are not checked, and in case it needs that the broker may %s. "+
		"For exact rights and covers, run inject where the module can be loaded", why, rights))
	return nil
}

// Fits returns an error if the file contradicts the sidecar's flags. The file would win, and the
// broker would then not match its pod.
func (b *Bundle) Fits(ctx context.Context, f broker.Flags) error {
	if b.file == "" {
		return nil
	}
	unset, d := placeholderFlags("", false), b.outline.Drivers[0]
	for _, key := range []struct{ name, has, unset, flag string }{
		{"listen", d.Listen, unset.Endpoint, f.Endpoint},
		{"instances", strings.Join(d.Instances, ", "), unset.CSIAddress, f.CSIAddress},
		{"stateDir", b.outline.StateDir, unset.StateDir, f.StateDir},
		{"httpEndpoint", b.outline.HTTPEndpoint, "", f.HTTPEndpoint},
	} {
		if key.has != key.unset && key.has != key.flag {
			return fmt.Errorf("%s sets %s to %q, where the sidecar has %q; remove that key, since inject passes it as a flag", b.file, key.name, key.has, key.flag)
		}
	}
	if f.SeesMounts {
		return nil
	}
	const whyNoMounts = "the broker sees mounts only beside a registrar and a driver that has kubelet's pods directory with mountPropagation: Bidirectional"
	if b.node {
		outline, err := broker.LoadOutline(ctx, placeholderFlags(b.file, false))
		if err != nil {
			return fmt.Errorf("%s; use policies that need no mounts:\n%w", whyNoMounts, err)
		}
		d = outline.Drivers[0]
	}
	if d.SeesMounts {
		return fmt.Errorf("%s has seesMounts, but %s; remove that key", b.file, whyNoMounts)
	}
	return nil
}

// Unpack is [Load] for the content of ConfigMaps, which it writes to dir.
func Unpack(ctx context.Context, files Files, dir string, node bool) (*Bundle, error) {
	for key, data := range files {
		if !keyForm.MatchString(key) {
			continue
		}
		if err := os.WriteFile(filepath.Join(dir, key), data, 0o600); err != nil {
			return nil, err
		}
	}
	file := filepath.Join(dir, ConfigKey)
	// Loading starts a program, and whoever can edit a ConfigMap must not choose one on this machine.
	for _, program := range broker.Programs(placeholderFlags(file, node)) {
		if !strings.HasPrefix(filepath.Clean(program), imageDir) {
			return nil, fmt.Errorf("%s names the program %q, which is not under %s", file, program, imageDir)
		}
	}
	return Load(ctx, file, node)
}

// Memory estimates what a broker with this config needs, in bytes.
func (b *Bundle) Memory() int64 { return max(b.outline.Memory, broker.BaseMemory) }
