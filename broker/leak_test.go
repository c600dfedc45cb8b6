//go:build long

package broker_test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
)

// usage is what this process holds.
type usage struct {
	Goroutines, Children, Descriptors, Files int
	// WasmMemory is in units of wasmMemory, and Code counts mappings of compiled Wasm.
	WasmMemory, Code int
}

// wasmMemory is what each instance reserves: so much that the address space
// counts the instances, whatever else the process maps.
const wasmMemory = 4 << 30

func measure(t *testing.T, dir string) (u usage) {
	t.Helper()
	runtime.GC() // wazero unmaps code in finalizers
	u.Goroutines = runtime.NumGoroutine()
	descriptors, err := os.ReadDir("/proc/self/fd")
	must(t, err)
	u.Descriptors = len(descriptors)
	stats, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range stats {
		stat, _ := os.ReadFile(path)
		if fields := strings.Fields(string(stat[strings.LastIndex(string(stat), ")")+1:])); len(fields) > 1 && fields[1] == strconv.Itoa(os.Getpid()) {
			u.Children++
		}
	}
	_ = filepath.WalkDir(dir, func(string, fs.DirEntry, error) error { u.Files++; return nil })
	maps, err := os.ReadFile("/proc/self/maps")
	must(t, err)
	for line := range strings.Lines(string(maps)) {
		var from, to int
		var access string
		if _, err := fmt.Sscanf(line, "%x-%x %s", &from, &to, &access); err != nil || len(strings.Fields(line)) > 5 {
			continue
		}
		if strings.Contains(access, "x") {
			u.Code += (to - from) / os.Getpagesize()
		} else if strings.HasPrefix(access, "rw") {
			u.WasmMemory += (to - from) / wasmMemory
		}
	}
	return u
}

func (u usage) within(limit usage) bool {
	return u.Goroutines <= limit.Goroutines && u.Children <= limit.Children && u.Descriptors <= limit.Descriptors &&
		u.Files <= limit.Files && u.WasmMemory <= limit.WasmMemory && u.Code <= limit.Code
}

// settle waits for retired modules to close, and returns what is then held.
func settle(t *testing.T, dir string, limit usage) usage {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(100 * time.Millisecond) {
		if u := measure(t, dir); u.within(limit) {
			return u
		} else if time.Now().After(deadline) {
			t.Fatalf("holding %+v, over %+v", u, limit)
		}
	}
}

// Each reload replaces the Wasm module by other code. Every fifth replaces the
// program too, which costs a TLS handshake, and the others must reuse it. The
// test is not parallel, since it counts what the process holds.
func TestAThousandReloadsLeaveNothingBehind(t *testing.T) {
	const warmUp, reloads, many = 20, 1000, 1 << 30
	r, program := newRig(t, none), plugin(t)
	must(t, os.Mkdir(r.path("tmp"), 0o700))
	t.Setenv("TMPDIR", r.path("tmp"))
	idle := measure(t, r.dir)
	s, c := r.serve()
	reload := func(n int) {
		words, programWords := fmt.Sprintf("edition %d.", n), fmt.Sprintf("process %d.", n/5)
		r.write("m.wasm", wasmSaying(t, words))
		r.write("config.yaml", fmt.Sprintf("policies:\n- {wasm: m.wasm, memory: %d, timeout: 1m}\n- {exec: %s, name: p%d, settings: {say: %q}}\n", wasmMemory, program, n/5, programWords))
		s.hangups <- syscall.SIGHUP
		eventually(t, words, func() bool { return c.hears(words) })
		eventually(t, programWords, func() bool {
			_, err := c.DeleteVolume(t.Context(), &csi.DeleteVolumeRequest{VolumeId: "a"})
			return err != nil && strings.Contains(err.Error(), programWords)
		})
		if code := c.attach("a"); code != codes.OK {
			t.Fatalf("after reload %d an attach got %s", n, code)
		}
	}

	for n := range warmUp {
		reload(n)
	}
	before := settle(t, r.dir, usage{many, 1, many, many, idle.WasmMemory + 1, many})
	if before.Children != 1 || before.WasmMemory != idle.WasmMemory+1 || before.Code == 0 {
		t.Fatalf("the measure does not see the two modules: %+v", before)
	}
	for n := range reloads {
		reload(warmUp + n)
	}
	t.Logf("before %+v, after %+v", before, settle(t, r.dir, before))
	if starts := strings.Count(s.logged(), "runtime=exec"); starts != (warmUp+reloads)/5 {
		t.Errorf("the program was started %d times", starts)
	}
	if _, metrics := s.get("/metrics"); strings.Contains(metrics, `policy="p100"`) {
		t.Error("the series of a policy that has gone are still there")
	}
	must(t, s.stop())
	settle(t, r.path("tmp"), usage{many, 0, many, 1, idle.WasmMemory, many})
}
