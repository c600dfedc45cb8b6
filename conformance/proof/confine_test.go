//go:build long

package proof

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/fuse"
	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/conformance/internal/harnesstest"
	"github.com/csiward/csiward/conformance/internal/image"
	"github.com/csiward/csiward/conformance/internal/loop"
	"github.com/csiward/csiward/conformance/internal/mounts"
	"github.com/csiward/csiward/conformance/internal/opener"
)

// confinedNode has a kubelet's directory as a real one is laid out. The broker's config is in a volume of its own pod.
type confinedNode struct {
	*node
	// program is the opener, and state and sockets are directories, as the broker sees them.
	program, state, sockets string
	// head is the start of the config.
	head string
	// wrapper runs the broker on the host, and keys are further ones of its driver.
	wrapper []string
	keys    string
	configs int
}

const ownConfig = "pods/own/volumes/kubernetes.io~configmap/config"

func newConfinedNode(t *testing.T) *confinedNode {
	t.Parallel()
	n := &confinedNode{node: newNode(t)}
	n.must(unix.Mount("", n.Path(), "", unix.MS_SHARED, ""))
	for _, dir := range []string{ownConfig, "plugins/disk", "plugins/csiward", "plugins/kubernetes.io/csi", "plugins_registry", "../state", "../bin"} {
		n.must(os.MkdirAll(n.in(dir), 0o750))
	}
	self, err := os.Executable()
	n.must(err)
	for name, from := range map[string]string{"opener": self, "csiward": suite.Csiward(t)} {
		n.must(errors.Join(os.WriteFile(n.Path("bin", name), nil, 0o600), unix.Mount(from, n.Path("bin", name), "", unix.MS_BIND, "")))
	}
	n.must(unix.Mount(n.in("plugins/disk"), n.Path("csi"), "", unix.MS_BIND, ""))
	n.program, n.state, n.sockets = n.Path("bin", "opener"), n.StateDir(), n.in("plugins/disk")
	n.startDriver(harness.DriverSpec{Flags: []string{"--name", n.driverName()}})
	return n
}

func (n *confinedNode) in(path string) string { return n.Path("kubelet", path) }

func (n *confinedNode) driverName() string { return "n" + filepath.Base(n.Path()) + ".csiward.io" }

func (n *confinedNode) file(path string) string {
	n.must(errors.Join(os.MkdirAll(filepath.Dir(path), 0o750), os.WriteFile(path, []byte("private"), 0o600)))
	return path
}

// token makes a pod with a token, on a tmpfs of its own.
func (n *confinedNode) token(pod string) string {
	dir := n.in("pods/" + pod + "/volumes/kubernetes.io~projected/api")
	n.must(errors.Join(os.MkdirAll(dir, 0o750), unix.Mount("token", dir, "tmpfs", 0, "")))
	return n.file(filepath.Join(dir, "token"))
}

// configure swaps the config as kubelet does.
func (n *confinedNode) configure(policies ...string) {
	n.configs++
	dir, version := n.in(ownConfig), fmt.Sprint("..", n.configs)
	text := fmt.Sprintf("%s\nstateDir: %s\ndrivers: [{listen: %[3]s/front, instances: [%[3]s/driver.sock], seesMounts: true, %spolicies: [%s]}]\n",
		n.head, n.state, n.sockets, n.keys, strings.Join(policies, ", "))
	n.must(errors.Join(os.Mkdir(filepath.Join(dir, version), 0o750), os.WriteFile(filepath.Join(dir, version, "config.yaml"), []byte(text), 0o600),
		os.Symlink(version, dir+"/..next"), os.Rename(dir+"/..next", dir+"/..data")))
	_ = os.Symlink("..data/config.yaml", dir+"/config.yaml") // it stays
}

// adopt names a cgroup that is none, so the broker attaches nothing.
func (n *confinedNode) adopt(kubeletDir string) {
	n.head = fmt.Sprintf("adopt: {kubeletDir: %s, cgroup: %s}", kubeletDir, n.Path("bin"))
}

type volumeMount = harnesstest.VolumeMount

// serve starts the broker on the host, or with volumes in a container. hostState is its state directory as the node sees it.
func (n *confinedNode) serve(hostState string, volumes ...volumeMount) {
	n.configure("{use: rollback, mode: observe}")
	config, argv := n.in(ownConfig), n.wrapper
	if volumes != nil {
		config, argv = "/etc/csiward", harnesstest.InContainer(n.t, n.Rig, false, append(volumes, volumeMount{From: n.in(ownConfig), At: "/etc/csiward"}, volumeMount{From: n.Path("bin"), At: n.Path("bin")})...)
	}
	process, err := n.Start("broker", append(argv, n.Path("bin", "csiward"), "serve", "-v=2", "--config", config+"/config.yaml"), harness.HostToContainer)
	n.must(err)
	n.broker = n.BrokerOf(process, hostState)
	n.must(n.broker.WaitForFront(n.ctx))
	n.connect()
}

// load adds the opener by a reload.
func (n *confinedNode) load(files ...string) {
	before := len(n.broker.Output())
	n.configure("{use: rollback, settings: {fills: true}}", "mountcheck", opener.Policy(n.program, files...))
	n.must(n.broker.WaitUntil(n.ctx, "the reload", func() bool {
		if strings.Contains(n.broker.Output()[before:], "THE CONFIG FILE IS BAD") {
			n.t.Fatal("the reload failed")
		}
		return hasLine(n.broker.Output()[before:], "policy loaded", "opener")
	}))
}

func (n *confinedNode) expectCan(want string, files ...string) {
	n.t.Helper()
	for _, file := range files {
		can, logged := "", false
		n.wait("the module to open "+file, func() bool {
			can, logged = opener.Can(n.broker.Output(), file)
			return logged && !strings.Contains(can, "no such file")
		})
		if can != want {
			n.t.Errorf("with %s the module can: %s; want: %s", file, can, want)
		}
	}
}

// child waits for the child of serve that has the argument.
func (n *confinedNode) child(arg string) (pid int) {
	n.wait("a child with "+arg, func() bool {
		lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", n.servingPID()))
		return slices.ContainsFunc(lists, func(list string) bool {
			pids, _ := os.ReadFile(list)
			return slices.ContainsFunc(strings.Fields(string(pids)), func(child string) bool {
				args, _ := os.ReadFile("/proc/" + child + "/cmdline")
				pid, _ = strconv.Atoi(child)
				return strings.Contains(string(args), arg)
			})
		})
	})
	return pid
}

type confinement struct {
	Broker, Programs   bool
	Directories, Above []string
	Why, Problem       string
}

func (n *confinedNode) confinement() confinement {
	var status struct{ Confinement confinement }
	n.must(json.Unmarshal([]byte(n.command("status", "-o", "json")), &status))
	return status.Confinement
}

// seen returns the mounts through which a container sees kubelet's directories, at the node's paths.
func (n *confinedNode) seen(dirs ...string) (volumes []volumeMount) {
	for _, dir := range dirs {
		volumes = append(volumes, volumeMount{From: n.in(dir), At: n.in(dir)})
	}
	return volumes
}

func (n *confinedNode) startSidecar() {
	n.sockets, n.state = "/csi", "/csi/csiward-state"
	n.serve(n.in("plugins/disk/csiward-state"), append(n.seen("pods", "plugins/kubernetes.io/csi"), volumeMount{From: n.in("plugins/disk"), At: "/csi", Writable: true})...)
}

func TestConfinedBrokersKeepProgramsFromPodsAndServeAsBefore(t *testing.T) {
	state := func(n *confinedNode) volumeMount {
		n.state = "/var/lib/csiward"
		return volumeMount{From: n.StateDir(), At: n.state, Writable: true}
	}
	for name, c := range map[string]struct {
		container bool
		start     func(n *confinedNode)
	}{
		"host": {false, func(n *confinedNode) { n.serve(n.state) }},
		"host with its state in kubelet's directory": {false, func(n *confinedNode) {
			n.state = n.in("plugins/disk/state")
			n.serve(n.state)
		}},
		"sidecar": {true, (*confinedNode).startSidecar},
		"chart": {true, func(n *confinedNode) {
			n.sockets = "/csi"
			n.serve(n.StateDir(), append(n.seen("pods", "plugins"), state(n), volumeMount{From: n.in("plugins/disk"), At: "/csi", Writable: true}, volumeMount{From: n.in("plugins_registry"), At: "/registration", Writable: true})...)
		}},
		"adopting chart": {true, func(n *confinedNode) {
			n.adopt(n.in(""))
			n.serve(n.StateDir(), append(n.seen("pods", "plugins", "plugins_registry"), state(n), volumeMount{From: n.sockets, At: n.sockets, Writable: true})...)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			n := newConfinedNode(t)
			c.start(n)
			pod := n.newPod("web", caller.Volume{})
			// None of these is there when the module starts.
			token, inVolume, staged := n.in("pods/web/volumes/kubernetes.io~projected/api/token"), n.kubelet.Target(pod)+"/data", n.kubelet.Staging(pod.Volume)+"/data"
			beside := n.sockets + "/data"
			n.file(n.broker.StateDir + "/data")
			files := []string{token, inVolume, staged, beside, n.state + "/data"}
			if c.container {
				files = append(files, "/proc/1/root"+token)
			}
			n.load(files...)
			n.must(n.mount(pod))
			n.token("web")
			n.file(inVolume)
			n.file(n.in("plugins/disk/data"))
			n.must(n.kubelet.Mount(n.ctx, inlinePod("next")))
			n.expectCan(opener.OnlyList, token, inVolume, staged, beside)
			n.expectCan(opener.Anything, n.state+"/data")
			n.expectCan("", files[5:]...)
			// On a host the broker lacks this, so a prober has it only from confining itself.
			if status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", n.child("__probe-mount"))); !hasLine(string(status), "NoNewPrivs:\t1") {
				t.Errorf("the prober is not confined:\n%s", status)
			}
			if got := n.confinement(); !got.Programs || got.Broker != c.container || !hasLine(n.command("status"), "Confined: ", n.in("")) {
				t.Errorf("status says %+v", got)
			}

			n.rollsBack()
			n.remakesItsSocket()
			head := n.head
			for _, file := range []string{token, beside} {
				n.head = head + "\nprofiles: [" + file + "]"
				n.configure()
				n.wait("the bad config", func() bool { return hasLine(n.broker.Output(), "level=ERROR", file) })
				if refused := hasLine(n.broker.Output(), "level=ERROR", file, "permission denied"); refused != c.container {
					t.Errorf("the broker itself was refused %s: %t", file, refused)
				}
			}
		})
	}
}

// rollsBack needs kubelet's vol_data.json, and the list of the pod's containers.
func (n *confinedNode) rollsBack() {
	pod := inlinePod("half")
	n.cue(cue.Cue{Fault: cue.FailAfterMount, Method: publish, Times: 1})
	err := n.kubelet.Mount(n.ctx, pod)
	if mounted, _ := mounts.At(n.kubelet.Target(pod)); err == nil || mounted {
		n.t.Errorf("a publish that failed half way gave %v, and is mounted: %t", err, mounted)
	}
}

func (n *confinedNode) remakesItsSocket() {
	n.must(os.Remove(n.Front()))
	n.must(n.broker.WaitForFront(n.ctx))
}

func TestConfinedProgramsFindNoOtherWayToAVolume(t *testing.T) {
	n := newConfinedNode(t)
	token := n.token("web")
	for at, from := range map[string]string{"all": n.Path(), "pods": n.in("pods")} {
		n.must(errors.Join(os.MkdirAll(n.Path("mnt", at), 0o750), unix.Mount(from, n.Path("mnt", at), "", unix.MS_BIND|unix.MS_REC, "")))
	}
	n.must(errors.Join(os.Symlink(n.in("pods"), n.Path("link")), image.Create(n.Path("disk.img"), "", 1<<20)))
	device, err := loop.Attach(n.Path("disk.img"), false)
	n.must(err)
	defer device.Close()
	inPods := strings.TrimPrefix(token, n.in("pods"))
	closed := []string{token, n.Path("mnt/all/kubelet/pods", inPods), n.Path("mnt/pods", inPods), n.Path("link", inPods), n.file(n.in("pki/key"))}
	open := []string{n.file(n.Path("mnt/other/data")), n.file(n.Path("mnt/all/other/data"))}
	throughTheTest := fmt.Sprintf("/proc/%d/root%s", os.Getpid(), token)

	n.serve(n.state)
	throughTheBroker := fmt.Sprintf("/proc/%d/root%s", n.broker.PID(), token)
	n.load(slices.Concat(closed, open, []string{device.Name(), throughTheTest, throughTheBroker})...)
	n.expectCan(opener.OnlyList, append(closed, device.Name())...)
	n.expectCan(opener.Anything, open...)
	n.expectCan("", throughTheTest, throughTheBroker)

	// Only serve confines.
	n.configure(opener.Policy(n.program, append(closed, throughTheTest)...))
	log, err := n.Offline(n.ctx, "validate", "--config", n.in(ownConfig+"/config.yaml")).CombinedOutput()
	for _, file := range append(closed, throughTheTest) {
		if can, _ := opener.Can(string(log), file); can != opener.Anything {
			t.Errorf("with %s a module that is not confined can: %s (%v)", file, can, err)
		}
	}
}

func TestConfinedProgramsOnAHostUseWhatAppearsLater(t *testing.T) {
	n := newConfinedNode(t)
	n.serve(n.state)
	// All of this lies beside kubelet's directory.
	n.must(os.Rename(n.state, n.Path("old")))
	n.wait("the state directory to be made again", func() bool {
		_, err := n.broker.Status(n.ctx)
		return err == nil
	})
	n.must(errors.Join(os.Mkdir(n.Path("later"), 0o750), unix.Mount(n.Path("bin"), n.Path("later"), "", unix.MS_BIND|unix.MS_REC, "")))
	n.program = n.Path("later", "opener")
	token, list := n.token("web"), n.file(n.Path("lists/list"))
	n.adopt(n.Path("unusual"))
	unusual := n.file(n.Path("unusual/pki/key"))
	n.load(token, list, unusual)
	n.expectCan(opener.OnlyList, token, unusual)
	n.expectCan(opener.Anything, list)
	if above := n.confinement().Above; !slices.Contains(above, n.Path()) || !hasLine(n.command("status"), "no file or folder directly in", n.Path()) {
		t.Errorf("status names %v", above)
	}

	n.must(os.WriteFile(n.Path("garbage"), []byte("no program"), 0o700))
	n.configure(opener.Policy(n.Path("garbage")))
	n.wait("the reason", func() bool { return hasLine(n.broker.Output(), "cannot run it", "garbage: exec format error") })
}

func TestConfinedBrokersServeAndAnswerWithoutAStateDirectory(t *testing.T) {
	for name, want := range map[string]string{"read-only": "the broker and its programs", "hung": "itself can: a disk or mount hung"} {
		t.Run(name, func(t *testing.T) {
			n := newConfinedNode(t)
			if name == "hung" {
				daemon, err := fuse.Spec{Source: name}.Mount(n.StateDir())
				n.must(err)
				t.Cleanup(daemon.Kill)
			}
			n.state, n.sockets = n.StateDir(), "/csi"
			n.serve(n.state, append(n.seen("pods", "plugins"), volumeMount{From: n.state, At: n.state}, volumeMount{From: n.in("plugins/disk"), At: "/csi", Writable: true})...)
			n.must(n.kubelet.Mount(n.ctx, inlinePod("web")))
			// As under kubectl exec, status has more rights than the broker. Only the abstract socket can answer it.
			inside := []string{"--mount", "--pid", "--root", fmt.Sprint("--target=", n.servingPID())}
			status, err := exec.CommandContext(n.ctx, "nsenter", append(inside, n.Path("bin", "csiward"), "status", "--state-dir", n.state)...).CombinedOutput()
			if err != nil || !hasLine(string(status), "Confined: ", want) {
				t.Errorf("%v: %s", err, status)
			}
		})
	}
}

func TestConfinedBrokersReadVolumeDataAndOutliveItsReader(t *testing.T) {
	n := newConfinedNode(t)
	n.connect()
	direct := n.conn
	n.startSidecar()
	n.volume("claim", caller.Volume{})
	n.publishAsKubelet(direct, n.driverName(), "past")
	if f := n.diagnose("past-broker")[0]; len(f.Volumes) != 1 || f.Volumes[0].PodUID != "past" {
		t.Errorf("%+v", f)
	}

	serve := n.servingPID()
	n.must(unix.Kill(n.child("__read-vol-data"), unix.SIGKILL))
	n.wait("status to say so", func() bool { return n.confinement().Problem != "" })
	n.must(n.kubelet.Mount(n.ctx, inlinePod("next")))
	if f := n.diagnose("no-mount-evidence")[0]; !strings.Contains(f.Evidence[0], "vol_data.json") {
		t.Errorf("%+v", f)
	}
	n.must(unix.Kill(n.pid1(serve), unix.SIGTERM))
	n.expectExit(0)
}

func TestConfinedBrokersShowAStoppedReaderAndAskForARestartOnlyIfThatCutsNobodyOff(t *testing.T) {
	n := newConfinedNode(t)
	port, err := net.Listen("tcp", "127.0.0.1:0")
	n.must(errors.Join(err, port.Close()))
	get := func(path string) string {
		reply, err := http.Get("http://" + port.Addr().String() + path)
		n.must(err)
		defer reply.Body.Close()
		text, err := io.ReadAll(reply.Body)
		n.must(err)
		return fmt.Sprint(reply.StatusCode, " ", string(text))
	}
	n.adopt(n.in(""))
	n.head += "\nhttpEndpoint: " + port.Addr().String()
	n.startSidecar()
	n.load(n.state + "/data")
	reader := n.child("__read-vol-data")
	n.must(unix.Kill(reader, unix.SIGSTOP))
	n.must(n.kubelet.Mount(n.ctx, inlinePod("web")))
	n.wait("the gauge", func() bool { return hasLine(get("/metrics"), "csiward_mount_evidence_missing{", "} 1") })
	if got := get("/healthz"); got != "200 ok\n" {
		t.Errorf("with a front that callers depend on: %s", got)
	}
	n.must(os.WriteFile(n.in(ownConfig+"/config.yaml"), []byte(n.head+"\nstateDir: "+n.state), 0o600))
	n.wait("a broker that only adopts to ask for a restart", func() bool { return hasLine(get("/healthz"), "503 ", "vol_data.json") })
	n.must(unix.Kill(reader, unix.SIGCONT))
	n.wait("the reader to count again", func() bool { return get("/healthz") == "200 ok\n" })
}

func TestConfinedBrokersServeOnAndSayWhatCuresAStateDirectoryThatWasRemoved(t *testing.T) {
	n := newConfinedNode(t)
	n.startSidecar()
	n.must(os.Rename(n.broker.StateDir, n.in("plugins/disk/old")))
	n.wait("doctor to say so", func() bool {
		text, _ := n.broker.Command(n.ctx, "doctor")
		return strings.Contains(strings.Join(strings.Fields(string(text)), " "), "only a restart lets a confined broker in")
	})
	n.must(n.kubelet.Mount(n.ctx, inlinePod("web")))
}

func TestConfinedNothingWhereLandlockIsMissingOrTooOld(t *testing.T) {
	// The version 0 counts as the first.
	for why, answer := range map[string]unix.Errno{"no Landlock": unix.ENOSYS, "before Linux 5.19": 0} {
		t.Run(why, func(t *testing.T) {
			n := newConfinedNode(t)
			n.wrapper = []string{n.program, landlockArg, strconv.Itoa(int(answer))}
			token := n.token("web")
			n.serve(n.state)
			n.load(token)
			n.expectCan(opener.Anything, token)
			n.must(n.mount(n.newPod("web", caller.Volume{})))
			n.diagnose()
			n.rollsBack()
			if status := n.command("status"); !hasLine(status, "Not confined: ", why) {
				t.Error(status)
			}
		})
	}
}

const landlockArg = "--landlock-answers"

// init runs a program for which the question of Landlock's version gets an errno, or 0.
func init() {
	if len(os.Args) < 4 || os.Args[1] != landlockArg {
		return
	}
	answer, _ := strconv.Atoi(os.Args[2])
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // the call's number
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_LANDLOCK_CREATE_RULESET, Jf: 3},
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: 32}, // its flags
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.LANDLOCK_CREATE_RULESET_VERSION, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(answer)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
		panic(errno)
	}
	panic(unix.Exec(os.Args[3], os.Args[3:], os.Environ()))
}

func TestG14AModuleThatNamesNoFactsLetsNoUnknownPodPass(t *testing.T) {
	for name, c := range map[string]struct {
		keys, onError string
		starts        bool
	}{
		"pods":            {"pods: true", "reject", false},
		"pods, with skip": {"pods: true", "skip", true},
		"events":          {"events: true", "reject", true},
	} {
		t.Run(name, func(t *testing.T) {
			n := newConfinedNode(t)
			n.wrapper = []string{"/usr/bin/env", "-u", "KUBECONFIG", "-u", "KUBERNETES_SERVICE_HOST", "-u", "NODE_NAME"}
			n.serve(n.state)
			n.keys = "kubernetes: {" + c.keys + "}, "
			n.configure(fmt.Sprintf("{name: opener, exec: %s, timeout: 1m, onError: %s}", n.program, c.onError))
			n.wait("the reload", func() bool { return hasLine(n.command("status"), "opener", "enforce") })
			if err := n.kubelet.Mount(n.ctx, inlinePod("web")); (err == nil) != c.starts || err != nil && !strings.Contains(err.Error(), "name cannot be known") {
				t.Errorf("the publish gave %v", err)
			}
		})
	}
}

func TestConfinedProgramsKeepOutOfNomadsVolumes(t *testing.T) {
	n := newConfinedNode(t)
	n.sockets = n.Path("nomad/client/csi/plugins/alloc")
	n.must(errors.Join(os.MkdirAll(n.sockets, 0o750), unix.Mount(n.Path("csi"), n.sockets, "", unix.MS_BIND, "")))
	n.serve(n.state)
	volume, task := n.Path("nomad/client/csi/node/disk/per-alloc/a/data"), n.file(n.Path("nomad/alloc/a/local/list"))
	n.load(volume, task)
	n.file(volume)
	n.must(n.kubelet.Mount(n.ctx, inlinePod("next")))
	n.expectCan(opener.OnlyList, volume)
	n.expectCan(opener.Anything, task)
}
