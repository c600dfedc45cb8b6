package wiring

import (
	"path"
	"slices"
	"strings"

	"github.com/csiward/csiward/deploy/internal/yamledit"
)

// Location is a file in one of the pod's volumes.
type Location struct {
	Volume string
	// Path is relative to the volume.
	Path string
	// Host is the path on the node, for a hostPath volume.
	Host string

	// shared is set if mounts made there reach the node.
	shared bool
}

// same reports whether both are one file, also where two hostPath volumes lead to it.
func (l Location) same(other Location) bool {
	return l.Host != "" && l.Host == other.Host || l.Volume == other.Volume && l.Path == other.Path
}

// HostDir is a directory of the node, and where the driver sees it.
type HostDir struct{ Host, At string }

// locate finds what a path in a container stands for.
func (p *pod) locate(c *container, file string) (l Location, ok bool) {
	longest := -1
	for _, mount := range c.node.Items("volumeMounts") {
		at := path.Join("/", mount.Text("mountPath"))
		rest, inside := below(at, file)
		if !inside || len(at) <= longest {
			continue
		}
		longest = len(at)
		l, ok = p.mounted(mount, rest)
	}
	return l, ok
}

func (p *pod) mounted(mount *yamledit.Node, rest string) (l Location, ok bool) {
	l = Location{Volume: mount.Text("name"), Path: path.Join(".", mount.Text("subPath"), rest), shared: isShared(mount)}
	volume := p.volumes[l.Volume]
	if host := volume.Text("hostPath", "path"); host != "" {
		l.Host = path.Join(host, l.Path)
	}
	return l, volume != nil && mount.Text("subPathExpr") == ""
}

// reaches reports whether a container has the file's directory.
func (p *pod) reaches(c *container, file Location) bool {
	return slices.ContainsFunc(c.node.Items("volumeMounts"), func(mount *yamledit.Node) bool {
		top, ok := p.mounted(mount, "")
		_, inVolume := below(path.Join("/", top.Path), path.Join("/", file.Path))
		_, onHost := below(top.Host, file.Host)
		return ok && (top.Volume == file.Volume && inVolume || top.Host != "" && onHost)
	})
}

func below(dir, file string) (rest string, ok bool) {
	return strings.CutPrefix(file+"/", strings.TrimSuffix(dir, "/")+"/")
}

func isShared(mount *yamledit.Node) bool { return mount.Text("mountPropagation") == "Bidirectional" }

func (c *container) makesMounts() bool {
	return slices.ContainsFunc(c.node.Items("volumeMounts"), isShared)
}

// kubeletDirs finds the directories in which kubelet has the driver publish and
// stage. Where the driver's mounts do not reach the node, the node's view would
// be false evidence, so that directory is left out.
func (p *pod) kubeletDirs(driver *container, registered string) (pods, staging HostDir) {
	shared := func(at string) HostDir {
		if l, ok := p.locate(driver, at); ok && l.shared && l.Host != "" {
			return HostDir{l.Host, at}
		}
		return HostDir{}
	}
	for _, root := range kubeletRoots(driver, registered) {
		if pods = shared(path.Join("/", root, "pods")); pods.Host != "" {
			return pods, shared(path.Join("/", root, "plugins/kubernetes.io/csi"))
		}
	}
	return pods, staging
}

// kubeletRoots are the paths at which a container may have kubelet's root.
func kubeletRoots(driver *container, registered string) (roots []string) {
	if i := strings.LastIndex(registered, "/plugins/"); i >= 0 {
		roots = append(roots, registered[:i])
	}
	// The registration may go through a link to kubelet's root.
	for _, mount := range driver.node.Items("volumeMounts") {
		if at := path.Join("/", mount.Text("mountPath")); path.Base(at) == "pods" {
			roots = append(roots, path.Dir(at))
		} else if path.Base(at) == "kubelet" {
			roots = append(roots, at)
		}
	}
	return roots
}
