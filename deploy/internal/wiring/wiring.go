// Package wiring works out from a pod's spec which container is the CSI driver,
// which call it, and on what socket. It knows a socket by its volume and the
// path within, since each container may see it under another name.
package wiring

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/csiward/csiward/deploy/internal/yamledit"
	"github.com/csiward/csiward/internal/slice"
)

// MaxSocketPath is what fits in a socket address of 108 bytes, with its final zero.
const MaxSocketPath = 107

// ErrNoDriver is for a pod that shows no sign of CSI.
var ErrNoDriver = errors.New("it has no CSI driver")

// Wiring is how a pod's callers reach its driver.
type Wiring struct {
	// Driver is the container that listens on the socket, and IsInit is set if that is an init container.
	Driver *yamledit.Node
	IsInit bool
	// Privileged is set if that container is, or the one that mounts for it.
	Privileged bool
	// User is the driver's, and root where none is declared.
	User int64
	// AnyUser is set for a controller that declares no user, if a caller may dial the socket of whichever user the driver's image has.
	AnyUser bool
	Socket  Location
	// Front is the file name of the broker's socket, beside the driver's.
	Front string
	// Node is set if the pod registers with kubelet.
	Node bool
	// Pods and Staging are kubelet's directories. Either may be unset.
	Pods, Staging HostDir
	// Callers are the names of the containers that Redirect changes.
	Callers  []string
	Warnings []string

	moves []textOffset
	// defaulted are the callers that have no --csi-address yet.
	defaulted []*container
	// served is the broker's socket, in a pod that has the broker already.
	served *Location
}

type pod struct {
	spec       *yamledit.Node
	containers []*container
	volumes    map[string]*yamledit.Node
}

// Read works out a pod's wiring without changing the pod. Its error says what cannot be known for sure.
// A container with one of the names in drivers is the driver, whatever it looks like.
func Read(spec *yamledit.Node, drivers []string) (*Wiring, error) {
	p := readPod(spec, drivers)
	callers := slice.Filter(p.containers, (*container).isCaller)
	switch {
	case len(callers) == 0 && !slices.ContainsFunc(p.containers, (*container).servesCSI):
		return nil, ErrNoDriver
	case p.isWindows():
		return nil, errors.New("it runs on Windows, and csiward on Linux only")
	case len(callers) == 0:
		return nil, errors.New("no registrar or other CSI sidecar is in its pod, so its callers cannot be pointed at a broker")
	}
	w := &Wiring{}
	for _, c := range callers {
		if err := w.addCaller(p, c); err != nil {
			return nil, fmt.Errorf("container %q %w", c.name, err)
		}
	}
	driver, err := p.driver(w.Socket)
	if err != nil {
		return nil, err
	}
	return w, w.addDriver(p, driver)
}

func readPod(spec *yamledit.Node, drivers []string) *pod {
	p := &pod{spec: spec, volumes: map[string]*yamledit.Node{}}
	for _, c := range spec.Items("initContainers") {
		if c.Text("restartPolicy") == "Always" {
			p.containers = append(p.containers, readContainer(c, true))
		}
	}
	for _, c := range spec.Items("containers") {
		p.containers = append(p.containers, readContainer(c, false))
	}
	for _, c := range p.containers {
		c.isNamedDriver = c.name != "" && slices.Contains(drivers, c.name)
	}
	for _, volume := range spec.Items("volumes") {
		p.volumes[volume.Text("name")] = volume
	}
	return p
}

func (w *Wiring) addCaller(p *pod, c *container) error {
	if c.isInit && (c.node.Get("startupProbe") != nil || c.node.Get("lifecycle", "postStart") != nil) {
		return errors.New("has to start before ordinary containers do, and would wait for the broker for ever; move it to containers")
	}
	addresses := c.flagValues(addressFlag)
	if !c.dials() {
		// The standard images have an entrypoint and no default arguments, so new args displace none.
		args := c.node.Get("args")
		takesFlag := args.Is(yamledit.List) || args == nil || args.IsNull()
		if !takesFlag || slices.ContainsFunc(c.words, func(w value) bool { return shellOption.MatchString(w.text) }) {
			return errors.New("does not name the driver's socket; give it --csi-address")
		}
		addresses = append(addresses, value{text: defaultAddress})
		w.defaulted = append(w.defaulted, c)
	}
	for i, address := range addresses {
		socket, ok := p.locate(c, address.filePath())
		switch {
		case address.unknown:
			return errors.New("takes --csi-address from a variable whose value is not in the manifest; write the path out")
		case !ok || address.filePath() == "" || socket.Path == ".":
			return fmt.Errorf("calls %q, which is not a socket in one of its volumes", address.text)
		case w.served != nil && socket.same(*w.served):
			continue
		case w.served != nil && !socket.same(w.Socket):
			return fmt.Errorf("calls %q, which is neither the broker's socket nor the one that the broker calls", address.text)
		case w.Front == "":
			w.Socket, w.Front = socket, frontName(path.Base(socket.Path))
		case !socket.same(w.Socket):
			return fmt.Errorf("calls a second driver on %q, and one sidecar serves one; run a broker with both under drivers", address.text)
		}
		if err := w.move(c, address, !c.dials() && i == len(addresses)-1); err != nil {
			return err
		}
	}
	return w.addRegistration(c)
}

func (w *Wiring) addRegistration(c *container) error {
	for _, registered := range c.flagValues(registrationFlag) {
		if registered.unknown {
			return errors.New("takes its registration path from a variable whose value is not in the manifest; write the path out")
		}
		w.Node = true
		if w.served != nil && registered.filePath() == w.served.Host {
			continue
		}
		if w.Socket.Host == "" || registered.filePath() != w.Socket.Host {
			return fmt.Errorf("registers %q, which is not where its hostPath volume puts the socket that it calls; make the two agree", registered.text)
		}
		if err := w.move(c, registered, false); err != nil {
			return err
		}
	}
	if !w.Node && strings.Contains(c.image(), "node-driver-registrar") {
		return errors.New("does not say what it registers; give it --kubelet-registration-path")
	}
	return nil
}

// frontName names the broker's socket after the driver's, so that two drivers can share a directory.
func frontName(socket string) string {
	if socket == "csi.sock" {
		return "csiward.sock"
	}
	return "csiward-" + socket
}

// move notes where the socket's file name is written.
func (w *Wiring) move(c *container, address value, implied bool) error {
	if moved := path.Join(path.Dir(address.filePath()), w.Front); len(moved) > MaxSocketPath {
		return fmt.Errorf("would need the socket %q, of %d bytes, and a path can have at most %d; use a shorter directory", moved, len(moved), MaxSocketPath)
	}
	switch at := address.last; {
	case implied:
	case at.node == nil || !strings.HasSuffix(at.node.Value[:at.end], path.Base(w.Socket.Path)):
		return fmt.Errorf("builds the file name in %q from parts; write it in one piece", address.text)
	case !slices.Contains(w.moves, at):
		w.moves = append(w.moves, at)
	}
	w.Callers = withName(w.Callers, c.name)
	return nil
}

func (w *Wiring) addDriver(p *pod, driver *container) (err error) {
	w.Driver, w.IsInit = driver.node, driver.isInit
	user := p.setting(driver, "runAsUser")
	if user == "" && IsTrue(p.setting(driver, "runAsNonRoot")) {
		return fmt.Errorf("the broker must run as the driver's user, which only the image of %q knows; set its runAsUser", driver.name)
	}
	if w.User, err = strconv.ParseInt(cmp.Or(user, "0"), 0, 64); err != nil {
		return fmt.Errorf("runAsUser is %q, which is not a number", user)
	}
	w.Privileged = driver.isPrivileged()
	if w.Node {
		mounter := p.mounter(driver, w.Socket)
		w.Pods, w.Staging = p.kubeletDirs(mounter, w.Socket.Host)
		w.Privileged = w.Privileged || mounter.isPrivileged()
	}
	return w.addNeighbours(p, driver, user)
}

// addNeighbours notes what the pod's containers mean for the broker. The driver declares user, which may be empty.
func (w *Wiring) addNeighbours(p *pod, driver *container, user string) error {
	taken := false
	for _, c := range p.containers {
		c.node.Scalars(func(n *yamledit.Node) { taken = taken || strings.Contains(n.Value, w.Front) })
		// A node's driver that declares no user is root, or it could not make its socket in kubelet's directory.
		w.AnyUser = w.AnyUser || user == "" && !w.Node && c.isCaller() && c.overridesModes()
		if c != driver && c.dials() && !c.isCaller() && !c.isProbe() {
			w.Warnings = append(w.Warnings, fmt.Sprintf("container %q is no sidecar that csiward knows, and keeps its --csi-address; if it is a caller, point it at %q", c.name, w.Front))
		}
		if driver.isNamedDriver && !c.isCaller() && !c.isProbe() && p.mentions(c, w.Socket) && !p.mentions(driver, w.Socket) && cmp.Or(p.setting(c, "runAsUser"), "0") != cmp.Or(user, "0") {
			w.Warnings = append(w.Warnings, fmt.Sprintf("container %q names the socket and runs as another user than the broker; if it is the one that listens, give it to --driver-container", c.name))
		}
	}
	if taken {
		return fmt.Errorf("it already uses a socket named %q", w.Front)
	}
	return nil
}
