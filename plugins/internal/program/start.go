package program

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"github.com/hashicorp/go-plugin/runner"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csiward/csiward/plugins/internal/contain"
	"github.com/csiward/csiward/plugins/internal/rpc"
	"github.com/csiward/csiward/plugins/policy"
)

const howToMake = "build one with `csiward policy build --exec`"

// start runs the program, connects to it and configures it.
func (m *Module) start(ctx context.Context) (*process, *policy.Manifest, error) {
	if err := checkFile(m.path, m.pin); err != nil {
		return nil, nil, err
	}
	dir, err := newSocketDir(m.cacheDir)
	if err != nil {
		return nil, nil, err
	}
	// The one connection outlives its socket, so even kill -9 leaves no file.
	defer dir.remove()
	ctx, cancel := context.WithTimeoutCause(ctx, m.StartLimit,
		fmt.Errorf("the program did not start within the limit of %s; look for a hang in its init or configure, or %s", m.StartLimit, howToMake))
	defer cancel()

	p := &process{child: newChild(m.path, dir, m.Log), began: time.Now(), retired: make(chan struct{})}
	p.client = plugin.NewClient(m.clientConfig(ctx, p.child))
	cancelKill := context.AfterFunc(ctx, p.child.kill)
	manifest := &policy.Manifest{}
	if err = p.connect(); err == nil {
		err = p.invoke(ctx, rpc.Configure, m.Config, "manifest", manifest)
	}
	if !cancelKill() {
		err = p.child.stderr.Annotate(context.Cause(ctx))
	}
	if err != nil {
		p.stop()
		return nil, nil, err
	}
	p.child.stderr.Reset()
	return p, manifest, nil
}

func (m *Module) clientConfig(ctx context.Context, c *child) *plugin.ClientConfig {
	return &plugin.ClientConfig{
		HandshakeConfig:  rpc.Handshake(),
		Plugins:          plugin.PluginSet{},
		AllowedProtocols: []plugin.Protocol{plugin.ProtocolGRPC},
		AutoMTLS:         true,
		SkipHostEnv:      true,
		StartTimeout:     2 * m.StartLimit, // ctx ends first, with a clearer error
		Logger:           hclog.NewNullLogger(),
		SyncStdout:       c.stdout,
		SyncStderr:       c.stderr,
		UnixSocketConfig: &plugin.UnixSocketConfig{TempDir: c.dir.path},
		GRPCDialOptions:  []grpc.DialOption{grpc.WithIdleTimeout(0), grpc.WithStreamInterceptor(unavailableOnError)},
		RunnerFunc: func(_ hclog.Logger, spec *exec.Cmd, _ string) (runner.Runner, error) {
			// The program gets go-plugin's variables and no others. Of two with one name, the last counts.
			c.cmd.Env = append(slices.Clone(spec.Env), plugin.EnvUnixSocketDir+"="+c.dir.forChild)
			return c, ctx.Err()
		},
	}
}

// unavailableOnError keeps go-plugin from leaking its connection and goroutines,
// which it does when its stdio stream fails to open with any other code.
func unavailableOnError(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
	stream, err := open(ctx, desc, conn, method, options...)
	if err != nil {
		return nil, status.Error(codes.Unavailable, err.Error())
	}
	return stream, nil
}

func (p *process) connect() error {
	protocol, err := p.client.Client()
	if client, ok := protocol.(*plugin.GRPCClient); ok {
		p.conn = client.Conn
		return nil
	}
	p.child.kill()
	switch version := p.child.handshake.version(); {
	case p.child.ID() == "":
		return fmt.Errorf("cannot run it (%w); it must be a program for this OS and CPU, static or with its libraries at hand, on a mount that allows exec; %s", err, howToMake)
	case version == "":
		<-p.child.exited
		return p.child.stderr.Annotate(fmt.Errorf("the program ended (%s) without a go-plugin handshake; its main must call module.Serve; %s", p.child.cmd.ProcessState, howToMake))
	case version != "1":
		return contain.WrongABI(version)
	default:
		return fmt.Errorf("the program's go-plugin handshake failed (%s); %s", contain.Line(err.Error()), howToMake)
	}
}

// checkFile runs before every start, since the file may have been swapped.
func checkFile(path, pin string) error {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return fmt.Errorf("%w; check the path, or %s", errors.Unwrap(err), howToMake)
	case !info.Mode().IsRegular():
		return errors.New("not a program, nor a regular file; " + howToMake)
	case isWasm(path):
		return errors.New("not a program but a Wasm module or a gzip file; name it under `wasm`, or " + howToMake)
	case info.Mode()&0o111 == 0:
		return errors.New("not executable; run chmod +x on it, or set the volume's defaultMode to 0555")
	case pin == "":
		return nil
	}
	sum := sha256.New()
	f, err := os.Open(path)
	if err == nil {
		_, err = io.Copy(sum, f)
		err = errors.Join(err, f.Close())
	}
	if err != nil {
		return fmt.Errorf("cannot check its sha256: %w", err)
	}
	return contain.CheckPin(pin, sum.Sum(nil))
}

func isWasm(path string) bool {
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = f.Close() }()
	var magic [4]byte
	_, _ = f.Read(magic[:]) // a short file is neither
	return string(magic[:]) == contain.WasmMagic || string(magic[:2]) == contain.GzipMagic
}
