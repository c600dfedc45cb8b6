package wiring

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
)

const (
	addressFlag      = "csi-address"
	registrationFlag = "kubelet-registration-path"
	// defaultAddress is where the CSI sidecars call without that flag.
	defaultAddress = "/run/csi/socket"
)

var (
	callerName  = regexp.MustCompile(`provisioner|attacher|resizer|snapshotter|registrar|health-monitor|snapshot-metadata`)
	callerImage = regexp.MustCompile(`csi-(external-)?(provisioner|attacher|resizer|snapshotter|node-driver-registrar|health-monitor-controller|snapshot-metadata)$`)
)

func (c *container) names() string {
	names := c.name + " " + c.image()
	if command := c.node.Items("command"); len(command) > 0 {
		names += " " + path.Base(command[0].Value)
	}
	return names
}

// isProbe reports whether the container is a liveness probe, whose failure restarts the driver.
func (c *container) isProbe() bool {
	return !c.isNamedDriver && !c.makesMounts() && (strings.Contains(c.names(), "liveness") || c.dials() && c.has("probe-timeout") && !c.has(registrationFlag))
}

func (c *container) dials() bool { return len(flag(c.words, addressFlag)) > 0 }

// isCaller reports whether the container is a CSI sidecar. --csi-address is not enough, as a driver may have it too.
func (c *container) isCaller() bool {
	if c.isNamedDriver || c.isProbe() || c.makesMounts() {
		return false
	}
	return c.has(registrationFlag) || callerImage.MatchString(c.image()) ||
		c.dials() && (callerName.MatchString(c.names()) || c.has("leader-election"))
}

// servesCSI guesses whether the container is a driver. It only decides whether a pod without callers gets a note.
func (c *container) servesCSI() bool {
	_, named := c.env["CSI_ENDPOINT"]
	return c.isNamedDriver || named || c.dials() || slices.ContainsFunc(c.words, func(w value) bool {
		return strings.Contains(w.text, "csi") && strings.HasSuffix(w.text, ".sock")
	})
}

// mentions reports whether a container names the socket in a flag or a variable.
func (p *pod) mentions(c *container, socket Location) bool {
	values := slices.AppendSeq(slices.Clone(c.words), maps.Values(c.env))
	return slices.ContainsFunc(values, func(v value) bool {
		if _, text, ok := strings.Cut(v.text, "="); ok {
			v.text = text
		}
		l, ok := p.locate(c, v.filePath())
		return ok && l.same(socket)
	})
}

// driver finds the container that listens on the socket.
func (p *pod) driver(socket Location) (*container, error) {
	var best []*container
	bestRank := -1
	for _, c := range p.containers {
		if c.isNamedDriver && !p.reaches(c, socket) {
			return nil, fmt.Errorf("container %q does not mount the directory of the socket that the callers use, so it is not the driver; correct --driver-container", c.name)
		}
		if c.isCaller() || c.isProbe() || !p.reaches(c, socket) {
			continue
		}
		rank := 0
		for _, sign := range []bool{c.isNamedDriver, p.mentions(c, socket), c.makesMounts(), !c.dials()} {
			if rank *= 2; sign {
				rank++
			}
		}
		if rank > bestRank {
			best, bestRank = nil, rank
		}
		if rank == bestRank {
			best = append(best, c)
		}
	}
	if len(best) == 0 {
		return nil, errors.New("its callers use a driver in another pod, and so would pass that pod's broker by; run them in the driver's pod")
	}
	for _, other := range best[1:] {
		if p.setting(other, "runAsUser") != p.setting(best[0], "runAsUser") {
			return nil, fmt.Errorf("either %q or %q could be the driver, and they run as different users; give one of them to --driver-container", best[0].name, other.name)
		}
	}
	return best[0], nil
}

// mounter finds the container that makes the driver's mounts. One that listens on the socket and
// does not have kubelet's pods directory can only be a proxy, for a container beside it that has.
func (p *pod) mounter(driver *container, socket Location) *container {
	for _, root := range kubeletRoots(driver, socket.Host) {
		if _, has := p.locate(driver, path.Join("/", root, "pods")); has {
			return driver
		}
	}
	for _, c := range p.containers {
		if pods, _ := p.kubeletDirs(c, socket.Host); pods.Host != "" && p.reaches(c, socket) {
			return c
		}
	}
	return driver
}

// setting is a key of the container's securityContext, or else of the pod's.
func (p *pod) setting(c *container, key string) string {
	return cmp.Or(c.node.Text("securityContext", key), p.spec.Text("securityContext", key))
}

func (p *pod) isWindows() bool {
	system := cmp.Or(p.spec.Text("os", "name"), p.spec.Text("nodeSelector", "kubernetes.io/os"), p.spec.Text("nodeSelector", "beta.kubernetes.io/os"))
	if system != "" {
		return strings.EqualFold(system, "windows")
	}
	for _, volume := range p.volumes {
		if strings.Contains(volume.Text("hostPath", "path"), `\`) {
			return true
		}
	}
	return IsTrue(p.spec.Text("securityContext", "windowsOptions", "hostProcess"))
}

// IsTrue reads a boolean as Kubernetes does.
func IsTrue(text string) bool {
	return slices.Contains([]string{"true", "yes", "y", "on"}, strings.ToLower(text))
}
