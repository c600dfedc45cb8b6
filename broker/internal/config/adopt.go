package config

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/csiward/csiward/broker/internal/config/wildcard"
	"github.com/csiward/csiward/broker/internal/config/yamldoc"
)

const (
	adoptKey = "adopt"
	// maxCallers is what the kernel's program has room for, and maxCallerName what the kernel keeps of a process's name.
	maxCallers, maxCallerName = 32, 15
	// maxKubeletDir leaves room in a socket's path for the folder of the fronts and the shortest name of one.
	maxKubeletDir = 70
)

// Adopt says how the broker gets in front of the drivers that are registered on its node.
type Adopt struct {
	// KubeletDir has the same path for the broker as for kubelet.
	KubeletDir string
	// Cgroup is a cgroup v2 that holds kubelet.
	Cgroup string
	// Callers are the names of the processes whose connections are redirected.
	Callers []string
	// Except names the drivers that are left alone.
	Except []string
	// WaitForDriver is that of each adopted driver whose entry has none.
	WaitForDriver time.Duration
}

// RegistryDir is where registrars have their sockets.
func (a *Adopt) RegistryDir() string { return filepath.Join(a.KubeletDir, "plugins_registry") }

// FrontDir is where the broker has a socket for each adopted driver.
func (a *Adopt) FrontDir() string { return filepath.Join(a.KubeletDir, "plugins", "csiward") }

// Excepts reports whether the driver is to be left alone.
func (a *Adopt) Excepts(driver string) bool {
	return slices.ContainsFunc(a.Except, func(pattern string) bool { return wildcard.Match(strings.ToLower(pattern), strings.ToLower(driver)) })
}

func defaultAdopt() Adopt {
	return Adopt{
		KubeletDir: "/var/lib/kubelet", Cgroup: "/sys/fs/cgroup", WaitForDriver: defaultWaitForDriver,
		Callers: []string{"kubelet", "k3s", "k3s-server", "k3s-agent", "kubelite", "microshift"},
	}
}

// adoptKeys fills in the defaults too.
func adoptKeys(a *Adopt) []key {
	*a = defaultAdopt()
	return []key{
		declare("kubeletDir", &a.KubeletDir, kubeletDir(), "kubelet's --root-dir, which the broker must see at the same path. Default "+a.KubeletDir+"."),
		declare("cgroup", &a.Cgroup, pathFrom("."), "A cgroup v2 that holds kubelet, as the broker sees it. Default "+a.Cgroup+"."),
		declare("callers", &a.Callers, boundedList(maxCallers, processName()), "kubelet's process names, as in /proc/PID/comm. Default: "+strings.Join(a.Callers, ", ")+".").notEmpty(),
		declare("except", &a.Except, listOf(driverName()), "The names of drivers to leave alone; * stands for any text."),
		declare("waitForDriver", &a.WaitForDriver, duration(), "How long a call waits for an adopted driver that is away. Default "+a.WaitForDriver.String()+"."),
	}
}

func kubeletDir() value[string] {
	return checked(schema{Type: []string{"string"}, Pattern: "^/"}, func(text string) (string, error) {
		dir, err := absolute(".", text)
		switch {
		case err != nil:
			return "", err
		case !filepath.IsAbs(text):
			return "", errors.New("is not absolute; write the folder's whole path on the node")
		case len(dir) > maxKubeletDir:
			return "", fmt.Errorf("is over %d bytes, which leaves no room for a socket's path below it; use the sidecar", maxKubeletDir)
		}
		return dir, nil
	})
}

func processName() value[string] {
	return checked(schema{Type: []string{"string"}, Pattern: "^[^/]{1,15}$"}, func(name string) (string, error) {
		if name == "" || len(name) > maxCallerName || strings.ContainsAny(name, "/\x00") {
			return "", fmt.Errorf("is not a process's name; write it as /proc/PID/comm has it, with no folder and at most %d bytes", maxCallerName)
		}
		return name, nil
	})
}

// Adopts reports whether the entry can be that of an adopted driver with this name. The first such entry is.
func (d *Driver) Adopts(name string) bool {
	return d.Adopted && (d.Name == "" || strings.EqualFold(d.Name, name))
}

// adoptEntries completes the entries that have no sockets, and adds last the one for all other drivers.
func (r reader) adoptEntries(file *fileEntry, others driverEntry, adopt *yamldoc.Node) {
	if !adopt.IsSet() {
		adopt.Problem("has no value; write adopt: {} for the defaults, or remove the key")
	}
	// Where adopt is bad, the rest is checked under its defaults.
	file.Adopt = cmp.Or(file.Adopt, new(defaultAdopt()))
	if state := file.StateDir + "/"; strings.HasPrefix(state, file.Adopt.RegistryDir()+"/") || state == file.Adopt.FrontDir()+"/" {
		adopt.Problem("stateDir %s is for kubelet's sockets; set stateDir to another folder", yamldoc.Quote(file.StateDir))
	}
	r.addFlags(&others.entries)
	others.Adopted, others.SeesMounts, others.WaitForDriver = true, true, file.Adopt.WaitForDriver
	for i := range file.drivers {
		d := &file.drivers[i]
		if len(d.fields.set("listen", "instances")) > 0 || !d.node.IsMapping() {
			continue
		}
		d.Adopted, d.SeesMounts = true, true
		for _, name := range d.fields.set("register", "seesMounts", "handover") {
			d.fields[name].Problem("applies only to a driver with listen and instances, and this one is adopted; remove it")
		}
		twin := slices.IndexFunc(file.drivers[:i], func(other driverEntry) bool { return other.Adopted && strings.EqualFold(other.Name, d.Name) })
		switch {
		case d.Name == "" && !d.fields["name"].IsSet():
			d.node.Problem("name is missing; add that of the adopted driver which this entry is for. The top-level policies are for all others")
		case strings.Contains(d.Name, "*"):
			d.fields["name"].Problem("%s is a pattern; give each driver an entry with its whole name", yamldoc.Quote(d.Name))
		case twin >= 0:
			d.node.Problem("driver %s has an entry already (see %s); merge the two", yamldoc.Quote(d.Name), file.drivers[twin].node.Where())
		}
		if !d.fields["policies"].IsSet() {
			d.entries = policyEntries{policies: slices.Clone(others.entries.policies), profile: others.entries.profile}
		}
		if !d.fields["waitForDriver"].IsSet() {
			d.WaitForDriver = others.WaitForDriver
		}
		if !d.fields["kubernetes"].IsSet() {
			d.Kubernetes = others.Kubernetes
		}
	}
	file.Warnings = append(r.idleFlags([]driverEntry{others}), r.idleUnderAdopt(file)...)
	file.drivers = append(file.drivers, others)
}

// idleUnderAdopt warns of the flags and entries that have no effect.
func (r reader) idleUnderAdopt(file *fileEntry) (warnings Problems) {
	for _, flag := range []struct{ name, value string }{{"--endpoint", r.flags.Endpoint}, {"--csi-address", r.flags.CSIAddress}} {
		if flag.value != "" {
			warnings = append(warnings, Problem{Key: flag.name, Message: "has no effect beside adopt, which finds the sockets itself; remove it"})
		}
	}
	for _, d := range file.drivers {
		if d.Adopted && d.Name != "" && file.Adopt.Excepts(d.Name) {
			warnings = append(warnings, d.node.Locate(nil, "has no effect, since adopt.except names this driver; remove one of them"))
		}
	}
	return warnings
}
