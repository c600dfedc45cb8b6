package caller

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"

	"github.com/csiward/csiward/conformance/internal/driver"
	"github.com/csiward/csiward/conformance/internal/mounts"
)

// ErrTerminating means that a pod cannot go, because kubelet cannot tear its volume down.
var ErrTerminating = errors.New("the pod stays Terminating")

// Pod is a pod with one volume.
type Pod struct {
	// Name is its UID too.
	Name   string
	Volume Volume
	// Inline volumes are not staged.
	Inline   bool
	Readonly bool
	Tokens   string
}

// pathState is what kubelet believes about a path. It skips the teardown only of a path that it believes absent.
type pathState int

const (
	absent pathState = iota
	uncertain
	mounted
	// orphaned is a running pod's volume whose directory kubelet has deleted,
	// with the file that it needs for the unpublish.
	orphaned
)

// Kubelet mounts volumes for pods, with a new connection for each pass. It is safe for concurrent use.
type Kubelet struct {
	// Conn, if set before the first pass, is used in place of new connections, which cost more than the calls.
	Conn grpc.ClientConnInterface
	// Driver is the name in vol_data.json, by which a broker finds mounts that it has no record of. It sees those
	// of other tests too, so by default the name is no driver's. Set one that no test beside this one uses.
	Driver string

	socket, dir string
	options     []grpc.DialOption
	*beliefs
}

// beliefs is what a kubelet knows, whichever socket it calls.
type beliefs struct {
	mu         sync.Mutex
	pathStates map[string]pathState // by path
	users      map[string]string    // volume ID by pod name
	failures   map[string]int       // in a row, by volume ID
	running    map[string]bool      // by pod name
}

// NewKubelet returns a kubelet that calls the socket and keeps its volumes below dir.
func NewKubelet(socket, dir string, options ...grpc.DialOption) *Kubelet {
	return &Kubelet{
		socket: socket, dir: dir, options: options,
		beliefs: &beliefs{pathStates: map[string]pathState{}, users: map[string]string{}, failures: map[string]int{}, running: map[string]bool{}},
	}
}

// Via returns the same kubelet with another socket, for calls that pass the broker by.
func (k *Kubelet) Via(socket string) *Kubelet {
	return &Kubelet{Driver: k.Driver, socket: socket, dir: k.dir, options: k.options, beliefs: k.beliefs}
}

// Mount stages the volume unless kubelet believes it staged, and publishes it. If that succeeds it
// makes the file of the pod's container. For a running pod it is a republish.
func (k *Kubelet) Mount(ctx context.Context, pod Pod) error {
	k.mu.Lock()
	k.users[pod.Name] = pod.Volume.ID
	k.mu.Unlock()
	err := k.withNode(func(node csi.NodeClient) error {
		staging, err := k.stage(ctx, node, pod)
		if err != nil {
			return err
		}
		return k.publish(ctx, node, pod, staging)
	})
	k.mu.Lock()
	defer k.mu.Unlock()
	if err != nil {
		k.failures[pod.Volume.ID]++
		return err
	}
	delete(k.failures, pod.Volume.ID)
	if k.running[pod.Name] {
		return nil
	}
	k.running[pod.Name] = true
	return k.noteContainer(pod)
}

func (k *Kubelet) stage(ctx context.Context, node csi.NodeClient, pod Pod) (path string, err error) {
	stages, err := NodeHas(ctx, node, csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME)
	if err != nil || !stages || pod.Inline {
		return "", err
	}
	path = k.Staging(pod.Volume)
	if k.pathState(path) == mounted {
		return path, nil
	}
	return path, k.setUp(path, path, func() error { return os.Remove(path) }, func() error {
		_, err := node.NodeStageVolume(ctx, &csi.NodeStageVolumeRequest{
			VolumeId: pod.Volume.ID, StagingTargetPath: path, VolumeCapability: pod.Volume.Capability(),
			VolumeContext: pod.Volume.Context, PublishContext: pod.Volume.publishContext(), Secrets: pod.Volume.Secrets,
		})
		return err
	})
}

func (k *Kubelet) publish(ctx context.Context, node csi.NodeClient, pod Pod, staging string) error {
	volumeContext := map[string]string{driver.EphemeralKey: strconv.FormatBool(pod.Inline)}
	maps.Copy(volumeContext, pod.Volume.Context)
	if pod.Tokens != "" {
		volumeContext[driver.TokensKey] = pod.Tokens
	}
	if err := k.writeVolumeData(pod); err != nil {
		return err
	}
	target := k.Target(pod)
	return k.setUp(target, filepath.Dir(target), func() error { return k.removeTarget(pod) }, func() error {
		_, err := node.NodePublishVolume(ctx, &csi.NodePublishVolumeRequest{
			VolumeId: pod.Volume.ID, StagingTargetPath: staging, TargetPath: target, PublishContext: pod.Volume.publishContext(),
			VolumeCapability: pod.Volume.Capability(), VolumeContext: volumeContext, Readonly: pod.Readonly, Secrets: pod.Volume.Secrets,
		})
		return err
	})
}

// setUp applies kubelet's rule that a final error means that nothing is at the path. Unless the path
// is a mount point it is then deleted, which some drivers rely on. A volume that it has already mounted stays mounted.
func (k *Kubelet) setUp(path, dir string, remove, call func() error) error {
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	before := k.pathState(path)
	k.setPathState(path, max(before, uncertain))
	err := call()
	if err == nil {
		k.setPathState(path, mounted)
	}
	if !Final(err) {
		return err
	}
	live, lookErr := mounts.At(path)
	bare := lookErr == nil && !live
	if bare {
		_ = remove() // kubelet only logs that a directory has files in it
	}
	if before < mounted {
		k.setPathState(path, absent)
	} else if bare {
		k.setPathState(path, orphaned)
	}
	return err
}

// Delete tears down what kubelet believes the pod has, and the stage after its last pod.
func (k *Kubelet) Delete(ctx context.Context, pod Pod) error {
	target, staging := k.Target(pod), k.Staging(pod.Volume)
	return k.withNode(func(node csi.NodeClient) error {
		if k.pathState(target) == orphaned {
			return ErrTerminating
		}
		if k.pathState(target) != absent {
			if _, err := node.NodeUnpublishVolume(ctx, &csi.NodeUnpublishVolumeRequest{VolumeId: pod.Volume.ID, TargetPath: target}); err != nil {
				return err
			}
			k.setPathState(target, absent)
		}
		if err := k.removeTarget(pod); err != nil {
			return fmt.Errorf("%w: %w", ErrTerminating, err)
		}
		if err := os.RemoveAll(k.podDir(pod)); err != nil {
			return err
		}
		if !k.leave(pod) || k.pathState(staging) == absent {
			return nil
		}
		_, err := node.NodeUnstageVolume(ctx, &csi.NodeUnstageVolumeRequest{VolumeId: pod.Volume.ID, StagingTargetPath: staging})
		if err == nil {
			k.setPathState(staging, absent)
		}
		return err
	})
}

// Restart makes kubelet unsure of every mount, so that it stages and publishes them again.
func (k *Kubelet) Restart() {
	k.mu.Lock()
	defer k.mu.Unlock()
	for path, old := range k.pathStates {
		k.pathStates[path] = min(old, uncertain)
	}
	clear(k.failures)
}

// Reboot is Restart after the pods' containers have stopped, so each pod gets a new one. It unmounts nothing.
func (k *Kubelet) Reboot() {
	k.Restart()
	k.mu.Lock()
	defer k.mu.Unlock()
	clear(k.running)
}

// Backoff returns how long the real kubelet would now keep every pod of the volume waiting.
func (k *Kubelet) Backoff(volume Volume) time.Duration {
	k.mu.Lock()
	defer k.mu.Unlock()
	failures := k.failures[volume.ID]
	if failures == 0 {
		return 0
	}
	return min(500*time.Millisecond<<min(failures-1, 8), 122*time.Second)
}

// leave removes the pod from its volume's users, and reports whether it was the last.
func (k *Kubelet) leave(pod Pod) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.users, pod.Name)
	delete(k.running, pod.Name)
	return !slices.Contains(slices.Collect(maps.Values(k.users)), pod.Volume.ID)
}

func (k *Kubelet) pathState(path string) pathState {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.pathStates[path]
}

func (k *Kubelet) setPathState(path string, b pathState) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.pathStates[path] = b
}

func (k *Kubelet) withNode(use func(csi.NodeClient) error) error {
	if k.Conn != nil {
		return use(csi.NewNodeClient(k.Conn))
	}
	conn, err := Dial(k.socket, k.options...)
	if err != nil {
		return err
	}
	defer conn.Close()
	return use(csi.NewNodeClient(conn))
}

// The rest lays kubelet's directory out as the real one does, since the broker reads it.

// Target returns where the pod's volume is published.
func (k *Kubelet) Target(pod Pod) string {
	if pod.Volume.Block {
		return filepath.Join(k.devicesDir(), "publish", pod.Volume.ID, pod.Name)
	}
	return filepath.Join(k.podDir(pod), "volumes", "kubernetes.io~csi", "data", "mount")
}

// Staging returns where the volume is staged. The real kubelet puts a hash in place of its ID.
func (k *Kubelet) Staging(volume Volume) string {
	return filepath.Join(k.csiDir(), k.driverName(), volume.ID, "globalmount")
}

func (k *Kubelet) podDir(pod Pod) string { return filepath.Join(k.dir, "pods", pod.Name) }

func (k *Kubelet) csiDir() string { return filepath.Join(k.dir, "plugins", "kubernetes.io", "csi") }

func (k *Kubelet) devicesDir() string { return filepath.Join(k.csiDir(), "volumeDevices") }

func (k *Kubelet) driverName() string { return cmp.Or(k.Driver, "unnamed.csiward.io") }

func (k *Kubelet) volumeDataFile(pod Pod) string {
	if pod.Volume.Block {
		return filepath.Join(k.devicesDir(), pod.Volume.ID, "data", "vol_data.json")
	}
	return filepath.Join(filepath.Dir(k.Target(pod)), "vol_data.json")
}

// writeVolumeData comes before each publish.
func (k *Kubelet) writeVolumeData(pod Pod) error {
	data := struct {
		Driver    string `json:"driverName"`
		Volume    string `json:"volumeHandle"`
		Lifecycle string `json:"volumeLifecycleMode"`
	}{k.driverName(), pod.Volume.ID, "Persistent"}
	if pod.Inline {
		data.Lifecycle = "Ephemeral"
	}
	text, err := json.Marshal(data)
	if err != nil {
		return err
	}
	file := k.volumeDataFile(pod)
	return errors.Join(os.MkdirAll(filepath.Dir(file), 0o750), os.WriteFile(file, text, 0o600))
}

// removeTarget fails for a target that is mounted or has files in it. The pods of a raw block volume share what lies around theirs.
func (k *Kubelet) removeTarget(pod Pod) error {
	paths := []string{k.Target(pod)}
	if !pod.Volume.Block {
		paths = append(paths, k.volumeDataFile(pod), filepath.Dir(k.Target(pod)))
	}
	for _, path := range paths {
		if err := os.Remove(path); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	return nil
}

// noteContainer makes the file for the termination message of a new container. Those of earlier containers stay.
func (k *Kubelet) noteContainer(pod Pod) error {
	dir := filepath.Join(k.podDir(pod), "containers", "app")
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	file, err := os.CreateTemp(dir, "")
	if err != nil {
		return err
	}
	return file.Close()
}
