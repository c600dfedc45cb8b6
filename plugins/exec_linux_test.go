package plugins_test

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/csiward/csiward/plugins"
)

func pidOf(tb testing.TB, m plugins.Module) int {
	tb.Helper()
	pid, err := strconv.Atoi(ask(tb, m, "pid", ""))
	must(tb, err)
	return pid
}

func awaitDeath(tb testing.TB, pid int) {
	tb.Helper()
	eventually(tb, "the program is dead", func() bool {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		return err != nil || strings.Contains(string(stat), ") Z ")
	})
}

func script(tb testing.TB, body string) string {
	tb.Helper()
	return write(tb, filepath.Join(tb.TempDir(), "script"), []byte("#!/bin/sh\n"+body+"\n"), 0o700)
}

func entries(tb testing.TB, dir string) int {
	tb.Helper()
	list, err := os.ReadDir(dir)
	must(tb, err)
	return len(list)
}

func TestAProgramGetsOnlyGoPluginsVariables(t *testing.T) {
	t.Setenv("TOKEN", "hush")
	env := ask(t, execHost.open(t, plugins.Options{}), "env", "")
	for variable := range strings.SplitSeq(env, "\x00") {
		if !strings.HasPrefix(variable, "PLUGIN_") && variable != "CSIWARD_PLUGIN=policy" {
			t.Errorf("it sees %q", variable)
		}
	}
}

func TestAFileThatIsNoProgramIsRefusedWithTheFix(t *testing.T) {
	for name, c := range map[string]struct {
		file       string
		mode       os.FileMode
		cause, fix string
	}{
		"wasm":           {"\x00asm", 0o700, "but a Wasm module", "`wasm`"},
		"not executable": {"#!/bin/sh\n", 0o600, "not executable", "chmod +x"},
		"text":           {"package main", 0o700, "exec format error", "--exec"},
		"no handshake":   {"#!/bin/sh\necho usage >&2; exit 2", 0o700, "(exit status 2) without a go-plugin handshake", "usage"},
		"newer ABI":      {"#!/bin/sh\necho '1|2|unix|none|grpc'; read x", 0o700, "ABI version 2", "upgrade csiward"},
		"net/rpc":        {"#!/bin/sh\necho '1|1|unix|none|netrpc'; read x", 0o700, "netrpc", "--exec"},
	} {
		t.Run(name, func(t *testing.T) {
			path, cache := write(t, filepath.Join(t.TempDir(), "m"), []byte(c.file), c.mode), t.TempDir()
			_, err := plugins.OpenExec(t.Context(), path, plugins.Options{CacheDir: cache, Timeout: ample})
			wantError(t, err, path, c.cause, c.fix)
			if entries(t, cache) != 0 {
				t.Error("it left a file")
			}
		})
	}
}

func TestAProgramsSocketGoesWhereThereIsRoom(t *testing.T) {
	program := unrulyProgram(t)
	notAFolder := write(t, filepath.Join(t.TempDir(), "file"), nil, 0o600)
	long, temp := filepath.Join(t.TempDir(), strings.Repeat("d", 120)), t.TempDir()
	for name, c := range map[string]struct{ cache, temp, used string }{
		"read-only root":   {temp, notAFolder, temp},
		"long path":        {long, notAFolder, long},
		"unwritable cache": {notAFolder, temp, temp},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("TMPDIR", c.temp)
			ask(t, open(t, plugins.OpenExec, program, plugins.Options{CacheDir: c.cache}), "id", "")
			if entries(t, c.used) != 0 {
				t.Error("the socket's folder outlasts the start")
			}
		})
	}
}

func TestAKilledProgramCostsOnlyTheCallsThatItWasDeciding(t *testing.T) {
	var log logs
	m := execHost.open(t, plugins.Options{Log: log.logger()})
	pid := pidOf(t, m)
	result := askLater(t.Context(), m, "sleep", "1h")
	log.await(t, "sleeping", 1)
	ask(t, m, "id", "") // behind the sleeper's receipt on the one connection
	for range 5 {
		must(t, syscall.Kill(pid, syscall.SIGKILL))
		pid = pidOf(t, m) // at once, before the host can know
	}
	wantError(t, <-result, "the program died (signal: killed)")
}

func TestAFailingProgramFinishesItsOtherCalls(t *testing.T) {
	var log logs
	m := execHost.open(t, plugins.Options{Log: log.logger()})
	pid, gate := pidOf(t, m), filepath.Join(t.TempDir(), "gate")
	other := askLater(t.Context(), m, "await", gate)
	log.await(t, "awaiting", 1)
	wantError(t, <-askLater(t.Context(), m, "panic", ""), "panic")
	if pidOf(t, m) == pid {
		t.Error("a new call went to the old process")
	}
	write(t, gate, nil, 0o600)
	must(t, <-other)
	awaitDeath(t, pid)
}

func TestThePinIsCheckedAtARestart(t *testing.T) {
	var log logs
	path := script(t, "exec "+unrulyProgram(t))
	m := open(t, plugins.OpenExec, path, plugins.Options{Log: log.logger(), SHA256: fmt.Sprintf("%x", sha256.Sum256(read(t, path)))})
	write(t, path, append(read(t, path), '\n'), 0o700)
	wantError(t, <-askLater(t.Context(), m, "exit", ""), "exit status 3")
	log.await(t, "the config pins", 1)
}

func TestAProgramOutlivesTheThreadThatOpenedIt(t *testing.T) {
	program, opened := unrulyProgram(t), make(chan plugins.Module)
	go func() {
		runtime.LockOSThread() // so the thread ends with this goroutine
		m, _ := plugins.OpenExec(t.Context(), program, plugins.Options{Timeout: ample})
		opened <- m
	}()
	m := <-opened
	defer m.Close()
	pid := pidOf(t, m)
	for range 50 {
		ended := make(chan struct{})
		go func() {
			runtime.LockOSThread()
			close(ended)
		}()
		<-ended
	}
	if pidOf(t, m) != pid {
		t.Error("the program was restarted")
	}
}

func TestAProgramDiesWithTheBroker(t *testing.T) {
	for name, c := range map[string]struct {
		program string
		signal  syscall.Signal
	}{
		"stopped":          {unrulyProgram(t), syscall.SIGSTOP},
		"behind a wrapper": {script(t, unrulyProgram(t)+"; exit"), 0},
	} {
		t.Run(name, func(t *testing.T) {
			temp := t.TempDir()
			broker := exec.CommandContext(t.Context(), os.Args[0])
			broker.Env = []string{brokerEnv + "=" + c.program, "TMPDIR=" + temp}
			stdout, err := broker.StdoutPipe()
			must(t, err)
			must(t, broker.Start())
			line, _ := bufio.NewReader(stdout).ReadString('\n')
			pid, err := strconv.Atoi(strings.TrimSpace(line))
			must(t, err)
			must(t, syscall.Kill(pid, c.signal))
			must(t, broker.Process.Kill())
			_ = broker.Wait()
			awaitDeath(t, pid)
			if entries(t, temp) != 0 {
				t.Error("it left a file")
			}
		})
	}
}
