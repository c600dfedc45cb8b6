package caller

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"google.golang.org/grpc"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/csiward/csiward/conformance/internal/driver"
)

// Watcher is kubelet's plugin watcher, for one driver. The driver is registered for as long as
// the very socket file that registered it exists.
type Watcher struct {
	// Dir is the registration directory.
	Dir string
	// Registrations counts the times that the driver was registered.
	Registrations int

	socket fs.FileInfo
}

// Sync makes one pass over the directory, and reports whether the driver is registered after it.
func (w *Watcher) Sync(ctx context.Context) (registered bool, err error) {
	entries, err := os.ReadDir(w.Dir)
	if err != nil {
		return false, err
	}
	known := w.socket
	w.socket = nil
	for _, entry := range entries {
		file, err := entry.Info()
		if err != nil || file.Mode().Type() != fs.ModeSocket {
			continue
		}
		if known != nil && os.SameFile(known, file) && known.ModTime().Equal(file.ModTime()) {
			w.socket = file
		} else if register(ctx, filepath.Join(w.Dir, entry.Name())) == nil {
			w.socket = file
			w.Registrations++
		}
	}
	return w.socket != nil, nil
}

// register asks the socket for the driver's endpoint, asks that for the node, and gives its verdict.
func register(ctx context.Context, socket string) error {
	conn, err := Dial(socket)
	if err != nil {
		return err
	}
	defer conn.Close()
	client := registration.NewRegistrationClient(conn)
	info, err := client.GetInfo(ctx, &registration.InfoRequest{})
	if err != nil {
		return err
	}
	_, refusal := NodeInfo(ctx, info.GetEndpoint())
	_, err = client.NotifyRegistrationStatus(ctx, &registration.RegistrationStatus{PluginRegistered: refusal == nil})
	return errors.Join(refusal, err)
}

// registrar is node-driver-registrar, which each pod of a driver has when no broker registers it.
type registrar struct {
	registration.UnimplementedRegistrationServer
	name, endpoint string
}

// StartRegistrar offers the driver to kubelet. Like the real one it takes the socket's path from
// any other registrar, and stop removes that path, whoever has it by then.
func StartRegistrar(ctx context.Context, dir, name, endpoint string) (stop func(), err error) {
	listener, err := driver.Listen(ctx, filepath.Join(dir, name+"-reg.sock"))
	if err != nil {
		return nil, err
	}
	server := grpc.NewServer()
	registration.RegisterRegistrationServer(server, registrar{name: name, endpoint: endpoint})
	go server.Serve(listener) //nolint:errcheck // it ends with stop, and the watcher sees any other failure
	return server.Stop, nil
}

func (r registrar) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{Type: registration.CSIPlugin, Name: r.name, Endpoint: r.endpoint, SupportedVersions: []string{"1.0.0"}}, nil
}

func (registrar) NotifyRegistrationStatus(context.Context, *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	return &registration.RegistrationStatusResponse{}, nil
}
