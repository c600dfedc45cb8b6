package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"

	"github.com/csiward/csiward/conformance/internal/harness"
)

const (
	nginx   = "nginx"
	haproxy = "haproxy"
)

// In both configs %[1]s is the proxy's socket, and %[2]s the driver's.
const (
	nginxConfig = `daemon off;
master_process off;
pid %[1]s.pid;
events { worker_connections 1024; }
http {
  access_log off;
  client_body_temp_path %[1]s.tmp; proxy_temp_path %[1]s.tmp; fastcgi_temp_path %[1]s.tmp;
  uwsgi_temp_path %[1]s.tmp; scgi_temp_path %[1]s.tmp;
  keepalive_requests 100000000;
  keepalive_timeout 1h;
  upstream driver { server unix:%[2]s; keepalive 128; keepalive_requests 100000000; keepalive_timeout 1h; }
  server { listen unix:%[1]s http2; location / { grpc_pass grpc://driver; } }
}
`
	haproxyConfig = `global
  maxconn 256
  nbthread 1
listen csi
  mode http
  timeout connect 1m
  timeout client 1h
  timeout server 1h
  http-reuse always
  bind unix@%[1]s proto h2
  server driver unix@%[2]s proto h2
`
)

// route is one way to the driver.
type route struct {
	name, socket string
	pid          int
	kept         *grpc.ClientConn
	node         csi.NodeClient
	// process is nil unless the route is a broker.
	process *harness.Broker
}

type bench struct {
	options
	report
	dir string

	direct, broker *route
	// routes holds the direct one, the peers, the baselines, the relay and the broker, in this order.
	routes []*route
	// mounted has a volume for each concurrent caller, published by every route.
	mounted  []volume
	cleanups []func()
}

func (b *bench) close() { b.closeFrom(0) }

// closeFrom runs all cleanups but the first n.
func (b *bench) closeFrom(n int) {
	for _, cleanup := range slices.Backward(b.cleanups[n:]) {
		cleanup()
	}
	b.cleanups = b.cleanups[:n]
}

func (b *bench) start(ctx context.Context) (err error) {
	if b.direct, err = b.startServer(ctx, "direct"); err != nil {
		return err
	}
	b.routes = []*route{b.direct}
	generic := []string{"{profile: auto}"}
	for i, name := range slices.Concat(b.peers, b.baselines) {
		var r *route
		if i < len(b.peers) {
			r, err = b.startPeer(ctx, name)
		} else {
			r, err = b.startBroker(ctx, brokerSpec{name: filepath.Base(name), binary: name, instead: generic})
		}
		if err != nil {
			return err
		}
		b.routes = append(b.routes, r)
	}
	relay, err := b.startServer(ctx, "a bare grpc-go relay", b.direct.socket)
	if err != nil {
		return err
	}
	if b.broker, err = b.startBroker(ctx, brokerSpec{name: "csiward", instead: generic}); err != nil {
		return err
	}
	b.routes = append(b.routes, relay, b.broker)
	if b.mounted, err = b.newVolumes(concurrentCallers); err != nil {
		return err
	}
	for _, v := range b.mounted {
		if err := mountAt(v.GetTargetPath()); err != nil {
			return err
		}
	}
	return b.publishOn(ctx, b.mounted, b.routes...)
}

func mountAt(path string) error {
	if err := os.MkdirAll(path, 0o750); err != nil {
		return err
	}
	return os.NewSyscallError("mount", unix.Mount("volume", path, "tmpfs", 0, ""))
}

func (b *bench) newRig(parent, csiward, sees string) (*harness.Rig, error) {
	self, selfErr := os.Executable()
	dir, dirErr := os.MkdirTemp(parent, "")
	if err := errors.Join(selfErr, dirErr); err != nil {
		return nil, err
	}
	programs := harness.Programs{Csiward: csiward, Self: []string{self}}
	if sees != "" {
		programs = programs.Alone(sees)
	}
	rig, err := harness.New(programs, dir)
	if err == nil {
		b.cleanups = append(b.cleanups, rig.Close)
	}
	return rig, err
}

func (b *bench) startServer(ctx context.Context, name string, relayTo ...string) (*route, error) {
	self, selfErr := os.Executable()
	rig, rigErr := b.newRig(b.dir, "", "")
	if err := errors.Join(selfErr, rigErr); err != nil {
		return nil, err
	}
	return b.startProgram(ctx, rig, name, append(harness.Programs{Self: []string{self}}.Role(serverRole, rig.Front()), relayTo...))
}

func (b *bench) startPeer(ctx context.Context, name string) (*route, error) {
	rig, err := b.newRig(b.dir, "", "")
	if err != nil {
		return nil, err
	}
	file := rig.Path("config")
	var config string
	var argv []string
	switch name {
	case nginx:
		config, argv = nginxConfig, []string{nginx, "-e", "stderr", "-p", rig.Path(), "-c", file}
	case haproxy:
		config, argv = haproxyConfig, []string{haproxy, "-db", "-f", file}
	default:
		return nil, fmt.Errorf("--peers has %q; choose from %s and %s", name, nginx, haproxy)
	}
	if err := os.WriteFile(file, fmt.Appendf(nil, config, rig.Front(), b.direct.socket), 0o600); err != nil {
		return nil, err
	}
	return b.startProgram(ctx, rig, name, argv)
}

func (b *bench) startProgram(ctx context.Context, rig *harness.Rig, name string, argv []string) (*route, error) {
	process, err := rig.Start(name, argv, harness.NodeNamespace)
	if err != nil {
		return nil, err
	}
	return b.connect(ctx, name, rig.Front(), process)
}

// brokerSpec is how a broker differs from the one in the table. Only name is required.
type brokerSpec struct {
	name, binary string
	// parent holds its stateDir.
	parent   string
	policies []string
	// instead takes the place of all policies.
	instead []string
	// sees is the one mount of its directory whose mounts the broker gets.
	sees string
}

func (b *bench) startBroker(ctx context.Context, spec brokerSpec) (*route, error) {
	rig, err := b.newRig(cmp.Or(spec.parent, b.dir), cmp.Or(spec.binary, b.csiward), spec.sees)
	if err != nil {
		return nil, err
	}
	policies := append([]string{"retry", "rollback", "readonly", "republish"}, spec.policies...)
	if spec.instead != nil {
		policies = spec.instead
	}
	r, err := b.launch(ctx, rig, spec.name, harness.BrokerSpec{Policies: policies, Propagation: harness.HostToContainer})
	if err == nil && b.profiles != "" && !slices.Contains(b.baselines, spec.binary) {
		b.cleanups = append(b.cleanups, func() { b.saveProfiles(ctx, r) })
	}
	return r, err
}

// launch starts a broker in front of the driver, on what the rig's state directory holds.
func (b *bench) launch(ctx context.Context, rig *harness.Rig, name string, spec harness.BrokerSpec) (*route, error) {
	spec.Instances = []string{b.direct.socket}
	broker, err := rig.LaunchBroker(ctx, spec)
	if err != nil {
		return nil, err
	}
	r, err := b.connect(ctx, name, broker.Socket, broker.Process)
	if err == nil {
		r.process = broker
	}
	return r, err
}

// connect waits until the process listens, and opens the route's kept connection.
func (b *bench) connect(ctx context.Context, name, socket string, process *harness.Process) (*route, error) {
	r := &route{name: name, socket: socket}
	err := harness.Wait(ctx, name, func() (bool, error) {
		if process.Exited() {
			return false, fmt.Errorf("it ended: %s", process.Output())
		}
		r.pid = listenerOf(ctx, socket)
		return r.pid != 0, nil
	})
	if err != nil {
		return nil, err
	}
	if r.kept, err = dial(socket); err != nil {
		return nil, err
	}
	r.node = csi.NewNodeClient(r.kept)
	b.cleanups = append(b.cleanups, func() { _ = r.kept.Close() }) // fails only the second time
	return r, nil
}

// listenerOf returns the ID of the process that listens at the socket, or 0.
func listenerOf(ctx context.Context, socket string) (pid int) {
	conn, err := new(net.Dialer).DialUnix(ctx, "unix", nil, &net.UnixAddr{Net: "unix", Name: socket})
	if err != nil {
		return 0
	}
	defer conn.Close()
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // fails only once closed
			if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				pid = int(peer.Pid)
			}
		})
	}
	return pid
}

// askForProfiles tells the brokers where their profiles go. Only one built with testdata/profiler.go listens.
func (b *bench) askForProfiles() error {
	if b.profiles == "" {
		return nil
	}
	return cmp.Or(os.MkdirAll(b.profiles, 0o750), os.Setenv("CSIWARD_BENCH_PROFILES", b.profiles))
}

// saveProfiles ends a broker, and names the profiles of its whole life after its route.
func (b *bench) saveProfiles(ctx context.Context, r *route) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err := cmp.Or(r.process.Signal(syscall.SIGUSR2), r.process.Wait(ctx))
	from, to := filepath.Join(b.profiles, strconv.Itoa(r.pid)), filepath.Join(b.profiles, strings.ReplaceAll(r.name, " ", "-"))
	if err := cmp.Or(err, os.Rename(from+".cpu", to+".cpu"), os.Rename(from+".heap", to+".heap")); err != nil {
		b.unmeasured("the profile of "+r.name, err.Error())
	}
}
