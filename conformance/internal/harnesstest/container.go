package harnesstest

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/csiward/csiward/conformance/internal/harness"
)

const rootfsArg = "--in-rootfs"

// VolumeMount shows a file or a directory of the node in a container.
type VolumeMount struct {
	From, At       string
	Writable, File bool
}

// InContainer returns a command that runs its arguments as a pod's container would: without capabilities,
// on a read-only root that has only these mounts and the libraries, and as PID 1 unless the pod has hostPID.
func InContainer(tb testing.TB, rig *harness.Rig, hostPID bool, volumes ...VolumeMount) []string {
	tb.Helper()
	self, selfErr := os.Executable()
	text, textErr := json.Marshal(volumes)
	root, err := os.MkdirTemp(rig.Path(), "rootfs") //nolint:usetesting // the rig removes it, after its mounts
	if err := errors.Join(selfErr, textErr, err); err != nil {
		tb.Fatal(err)
	}
	argv := []string{"/usr/bin/env", "unshare", "--mount", "--propagation=slave"}
	if !hostPID {
		argv = append(argv, "--pid", "--fork", "--kill-child", "--mount-proc")
	}
	return append(argv, self, rootfsArg, root, string(text))
}

// Sidecar is InContainer for the rig's broker, with the mounts that inject gives it and these.
func (s *Suite) Sidecar(tb testing.TB, rig *harness.Rig, hostPID bool, more ...VolumeMount) []string {
	tb.Helper()
	programs := filepath.Dir(s.Csiward(tb))
	volumes := []VolumeMount{{From: programs, At: programs}, {From: rig.Path(), At: rig.Path()}}
	for _, dir := range []string{"kubelet/pods", "kubelet/plugins/kubernetes.io/csi", "csi", "state"} {
		if err := os.MkdirAll(rig.Path(dir), 0o700); err != nil {
			tb.Fatal(err)
		}
		volumes = append(volumes, VolumeMount{From: rig.Path(dir), At: rig.Path(dir), Writable: filepath.Dir(dir) == "."})
	}
	return InContainer(tb, rig, hostPID, append(volumes, more...)...)
}

// init plays the container runtime, on the thread that the exec keeps.
func init() {
	if len(os.Args) < 5 || os.Args[1] != rootfsArg {
		return
	}
	var volumes []VolumeMount
	err := json.Unmarshal([]byte(os.Args[3]), &volumes)
	if err == nil {
		err = enterRootfs(os.Args[2], volumes)
	}
	if err == nil {
		err = syscall.Exec(os.Args[4], os.Args[4:], os.Environ()) //nolint:gosec // the test's own command
	}
	fmt.Fprintln(os.Stderr, err)
	os.Exit(1)
}

func enterRootfs(root string, volumes []VolumeMount) error {
	if err := unix.Mount("rootfs", root, "tmpfs", 0, ""); err != nil {
		return err
	}
	volumes = append(volumes, VolumeMount{From: "/proc", At: "/proc", Writable: true}, VolumeMount{From: "/dev", At: "/dev", Writable: true})
	for _, dir := range []string{"/sys", "/lib", "/lib64", "/usr"} {
		if _, err := os.Stat(dir); err == nil {
			volumes = append(volumes, VolumeMount{From: dir, At: dir})
		}
	}
	const readOnly = unix.MS_REMOUNT | unix.MS_BIND | unix.MS_RDONLY
	for _, v := range volumes {
		at := filepath.Join(root, v.At)
		err := errors.Join(v.makePoint(at), unix.Mount(v.From, at, "", unix.MS_BIND|unix.MS_REC, ""))
		if err == nil && !v.Writable {
			err = unix.Mount("", at, "", readOnly, "")
		}
		if err != nil {
			return fmt.Errorf("mount %s: %w", v.At, err)
		}
	}
	if err := errors.Join(os.Chdir(root), unix.PivotRoot(".", ".")); err != nil {
		return err
	}
	return errors.Join(unix.Unmount(".", unix.MNT_DETACH), os.Chdir("/"), unix.Mount("", "/", "", readOnly, ""),
		unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &new([2]unix.CapUserData)[0]))
}

//nolint:gosec // the path is the test's own
func (v VolumeMount) makePoint(at string) error {
	if v.File {
		return errors.Join(os.MkdirAll(filepath.Dir(at), 0o750), os.WriteFile(at, nil, 0o600))
	}
	return os.MkdirAll(at, 0o750)
}
