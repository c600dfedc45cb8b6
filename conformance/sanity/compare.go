package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/csiward/csiward/conformance/internal/driver"
	"github.com/csiward/csiward/conformance/internal/harness"
)

// startLimit ends the wait for a front that opens only once the driver has answered.
const startLimit = 2 * time.Minute

func compare(ctx context.Context, opts options, dir string, stdout io.Writer) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	programs := harness.Programs{Csiward: opts.csiward, Self: []string{self}}
	socket := driver.SocketPath(opts.driver)
	if err := checkSocket(ctx, socket); err != nil {
		return err
	}
	if programs.Csiward == "" {
		if programs.Csiward, err = harness.Build(ctx, dir); err != nil {
			return fmt.Errorf("%w(outside the repository, give --csiward)", err)
		}
	}
	rig, err := harness.New(programs, dir)
	if err != nil {
		return err
	}
	defer rig.Close()
	if socket == "" {
		instance, err := rig.StartDriver(ctx, harness.DriverSpec{})
		if err != nil {
			return err
		}
		socket, opts.mountDir = instance.Socket, rig.Path("kubelet")
	}
	broker, err := startBroker(ctx, rig, socket, opts)
	if err != nil {
		return err
	}
	suite := opts.suite
	suite.MountDir, suite.Socket = opts.mountDir, socket
	direct, err := runSuite(ctx, rig, programs, suite)
	if err != nil {
		return err
	}
	suite.Socket = broker.Socket
	brokered, err := runSuite(ctx, rig, programs, suite)
	if err != nil {
		return err
	}
	return report(stdout, opts.policies, direct, brokered)
}

func checkSocket(ctx context.Context, socket string) error {
	if socket == "" {
		return nil
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return fmt.Errorf("--driver must be the Unix socket of a running driver: %w", err)
	}
	return conn.Close()
}

func startBroker(ctx context.Context, rig *harness.Rig, socket string, opts options) (*harness.Broker, error) {
	spec := harness.BrokerSpec{Instances: []string{socket}, Blind: !opts.seesMounts}
	for _, name := range opts.policies {
		spec.Policies = append(spec.Policies, fmt.Sprintf("{use: %q}", strings.TrimSpace(name)))
	}
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	broker, err := rig.StartBroker(ctx, spec)
	if broker != nil && errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("the driver did not answer the broker within %v; the broker logged:\n%s", startLimit, broker.Output())
	}
	if err != nil {
		return nil, err
	}
	// A broker may serve without the policies of a bad config, and the comparison would then prove nothing.
	return broker, broker.Validate(ctx)
}

func report(w io.Writer, policies []string, direct, brokered results) error {
	text := fmt.Appendf(nil, "policies:        %s\ndirectly:        %s\nthrough csiward: %s\n", strings.Join(policies, ", "), direct.counts(), brokered.counts())
	all := maps.Clone(direct)
	maps.Copy(all, brokered)
	differences := 0
	for _, name := range slices.Sorted(maps.Keys(all)) {
		switch before, after := direct[name], brokered[name]; {
		case before.State != after.State:
			differences++
			text = fmt.Appendf(text, "\nDIFFERS: %s\n  directly:        %s\n  through csiward: %s\n", name, before, after)
		case before.State == "failed":
			text = fmt.Appendf(text, "\nfails both ways: %s\n  %s\n", name, before)
		}
	}
	text = fmt.Appendf(text, "\n%d of %d specs differ\n", differences, len(all))
	if _, err := w.Write(text); err != nil {
		return err
	}
	switch {
	case differences > 0:
		return errors.New("csi-sanity's results differ through the broker")
	case direct.count("passed") == 0:
		return errors.New("no spec passed directly, so the comparison shows nothing: check the driver and --mount-dir")
	}
	return nil
}

func (s spec) String() string {
	if s.Message == "" {
		return s.State
	}
	return fmt.Sprintf("%s: %.400q", s.State, strings.Join(strings.Fields(s.Message), " "))
}

func (r results) count(state string) (n int) {
	for _, s := range r {
		if s.State == state {
			n++
		}
	}
	return n
}

func (r results) counts() string {
	return fmt.Sprintf("%d passed, %d failed, %d skipped", r.count("passed"), r.count("failed"), r.count("skipped")+r.count("pending"))
}
