package harness

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/csiward/csiward/conformance/internal/cue"
)

// DriverSpec describes an instance of the fault driver. The zero value is a well-behaved one.
type DriverSpec struct {
	// Instance names it in the recorded calls; "driver" by default.
	Instance string
	// Socket is its CSI socket; csi/INSTANCE.sock in the rig by default.
	Socket      string
	Propagation Propagation
	// Flags are further flags of faultdriver.
	Flags []string
}

// Driver is a running instance of the fault driver.
type Driver struct {
	*Process
	// Socket is the path of its CSI socket.
	Socket  string
	control string
}

// StartDriver starts an instance and waits until it listens.
func (r *Rig) StartDriver(ctx context.Context, spec DriverSpec) (*Driver, error) {
	instance := cmp.Or(spec.Instance, "driver")
	d := &Driver{Socket: cmp.Or(spec.Socket, r.Path("csi", instance+".sock")), control: r.Path("control", instance+".sock")}
	argv := r.programs.Role(driverRole, "--endpoint", d.Socket, "--control", d.control, "--backend", r.Backend.Dir(), "--instance", instance)
	var err error
	if d.Process, err = r.Start(instance, append(argv, spec.Flags...), spec.Propagation); err != nil {
		return nil, err
	}
	// The socket would be no proof, since an older instance may still have its path.
	return d, d.WaitUntil(ctx, "the driver's socket", func() bool { return strings.Contains(d.Output(), " serves ") })
}

// Cue replaces the instance's cues, and lets go the calls that the old ones keep waiting.
func (d *Driver) Cue(ctx context.Context, cues ...cue.Cue) error {
	return d.sendCues(ctx, http.MethodPut, cues)
}

// AddCues gives the instance more cues, and leaves its current ones as they are.
func (d *Driver) AddCues(ctx context.Context, cues ...cue.Cue) error {
	return d.sendCues(ctx, http.MethodPost, cues)
}

func (d *Driver) sendCues(ctx context.Context, method string, cues []cue.Cue) error {
	text, err := yaml.Marshal(cues)
	if err != nil {
		return err
	}
	return d.send(ctx, method, "/cues", text)
}

// send makes a request on the control socket.
func (d *Driver) send(ctx context.Context, method, path string, body []byte) error {
	transport := &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx, d.control) },
	}
	_, err := exchange(ctx, transport, method, "http://localhost"+path, body)
	return err
}

func exchange(ctx context.Context, transport *http.Transport, method, url string, body []byte) (string, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return "", err
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s %s: %s: %s", method, url, response.Status, text)
	}
	return string(text), err
}

// StartPod stands for the start of the pod at the target: it waits for a late mount, and starts a FUSE daemon that is in the pod.
func (d *Driver) StartPod(ctx context.Context, target string) error {
	return d.send(ctx, http.MethodPost, "/start-pod?target="+url.QueryEscape(target), nil)
}

// DriverOf returns an instance that another program has started, with its control socket at control/INSTANCE.sock in the rig.
// It can only be cued.
func (r *Rig) DriverOf(instance string) *Driver {
	return &Driver{control: r.Path("control", instance+".sock")}
}
