//go:build long

package broker_test

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/registry"
	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/broker"
	"github.com/csiward/csiward/internal/wait"
)

// testRegistry is a registry whose answers a test can take over.
type testRegistry struct {
	*httptest.Server
	real  http.Handler
	fault atomic.Pointer[http.HandlerFunc]
}

func startRegistry(t *testing.T) *testRegistry {
	g := &testRegistry{real: registry.New(registry.Logger(log.New(io.Discard, "", 0)))}
	g.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if fault := g.fault.Load(); fault != nil {
			(*fault)(w, req)
		} else {
			g.real.ServeHTTP(w, req)
		}
	}))
	t.Cleanup(g.Close)
	return g
}

func (g *testRegistry) misbehave(fault http.HandlerFunc) { g.fault.Store(&fault) }

// push stores a module that rejects creates with these words, and returns a config that uses it.
func (g *testRegistry) push(r *rig, words string) (config string) {
	r.write("pushed.wasm", wasmSaying(r.t, words))
	reference, _, err := broker.PushPolicy(r.t.Context(), r.path("pushed.wasm"), g.Listener.Addr().String()+"/team/sayer:v1")
	must(r.t, err)
	return "policies:\n  - {wasm: '" + reference + "', match: {methods: [CreateVolume]}}\n"
}

func (r *rig) pulledFiles() []string {
	files, _ := filepath.Glob(r.path("state/pulled/[0-9a-f]*"))
	return files
}

func TestAModuleFromARegistryChangesByReloadAndRestartsWithoutIt(t *testing.T) {
	t.Parallel()
	g, r := startRegistry(t), newRig(t, none)
	first, second := g.push(r, "first"), g.push(r, "second")
	r.write("config.yaml", first)
	s, c := r.serve()
	eventually(t, "the first module decides", func() bool { return c.hears("first") })
	p := s.status().Drivers[0].Policies[0]
	if p.Name != "sayer" || !strings.Contains(first, p.Module) || len(p.SHA256) != 64 {
		t.Errorf("status has %+v", p)
	}
	if _, metrics := s.get("/metrics"); !strings.Contains(metrics, `policy="sayer",sha256="`+p.SHA256+`",version=""} 1`) {
		t.Error("no metric has the module's digest")
	}

	r.write("config.yaml", second)
	eventually(t, "the second module decides", func() bool {
		heard := c.create()
		if !strings.Contains(heard, "first") && !strings.Contains(heard, "second") {
			t.Fatalf("a call met neither module: %q", heard)
		}
		return strings.Contains(heard, "second")
	})
	eventually(t, "only the second is kept", func() bool {
		files := r.pulledFiles()
		return len(files) == 1 && strings.Contains(second, filepath.Base(files[0]))
	})
	must(t, s.stop())
	g.Close()
	_, c = r.serve()
	eventually(t, "it decides with no registry", func() bool { return c.hears("second") })
}

func TestABadRegistryReplacesNoWorkingModule(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		fault   func(g *testRegistry, w http.ResponseWriter, req *http.Request)
		problem string
	}{
		"slow": {func(g *testRegistry, w http.ResponseWriter, req *http.Request) {
			for fault := g.fault.Load(); g.fault.Load() == fault && req.Context().Err() == nil; {
				_ = wait.Sleep(req.Context(), 10*time.Millisecond)
			}
			g.real.ServeHTTP(w, req)
		}, "is still being pulled"},
		"away": {func(_ *testRegistry, w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusServiceUnavailable)
		}, "answers 503"},
		"other bytes": {func(g *testRegistry, w http.ResponseWriter, req *http.Request) {
			answer := httptest.NewRecorder()
			g.real.ServeHTTP(answer, req)
			w.Header().Set("Content-Type", answer.Header().Get("Content-Type"))
			_, _ = w.Write(bytes.ReplaceAll(answer.Body.Bytes(), []byte("second"), []byte("forged")))
		}, "cannot pull"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g, r := startRegistry(t), newRig(t, none)
			first, second := g.push(r, "first"), g.push(r, "second")
			r.write("config.yaml", first)
			s, caller := r.serve()
			eventually(t, "the first config is saved", func() bool {
				_, err := os.Stat(r.path("state/last-good.json"))
				return err == nil && caller.hears("first")
			})
			g.misbehave(func(w http.ResponseWriter, req *http.Request) { c.fault(g, w, req) })
			defer g.fault.Store(nil)
			r.write("config.yaml", second)
			keepsTheFirst := func() {
				t.Helper()
				eventually(t, "status says why", func() bool { return strings.Contains(fmt.Sprint(s.status().Config.Problems), c.problem) })
				eventually(t, "the first module decides", func() bool { return caller.hears("first") })
			}
			keepsTheFirst()
			must(t, s.stop())
			s, caller = r.serve()
			keepsTheFirst()

			r.write("config.yaml", second+"bypass: true\n")
			eventually(t, "the bypass acts", func() bool { return caller.create() == "" })
			r.write("config.yaml", second)
			g.fault.Store(nil)
			eventually(t, "the second module decides", func() bool { return caller.hears("second") })
		})
	}
}

func TestAModuleThatWasNeverPulledOrIsDamagedIsBrokenUntilItArrives(t *testing.T) {
	t.Parallel()
	g, r := startRegistry(t), newRig(t, none)
	r.write("config.yaml", g.push(r, "arrived"))
	for range 2 {
		g.misbehave(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) })
		s, c := r.serve()
		if !c.hears("is broken") || c.attach("a") != codes.OK {
			t.Errorf("it must reject what it matches and nothing else: %q", c.create())
		}
		g.fault.Store(nil)
		eventually(t, "the module decides, and is kept", func() bool {
			files := r.pulledFiles()
			if len(files) != 1 {
				return false
			}
			kept, _ := os.ReadFile(files[0])
			return c.hears("arrived") && bytes.Contains(kept, []byte("arrived"))
		})
		must(t, s.stop())
		kept, err := os.ReadFile(r.pulledFiles()[0])
		must(t, err)
		must(t, os.WriteFile(r.pulledFiles()[0], bytes.ReplaceAll(kept, []byte("arrived"), []byte("damaged")), 0o600))
	}
}

func TestARegistryGetsDockersCredentials(t *testing.T) {
	g, r := startRegistry(t), newRig(t, none)
	r.write("config.yaml", g.push(r, "let in"))
	g.misbehave(func(w http.ResponseWriter, req *http.Request) {
		if _, given, _ := req.BasicAuth(); given == password {
			g.real.ServeHTTP(w, req)
			return
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
		http.Error(w, "you sent "+req.Header.Get("Authorization"), http.StatusUnauthorized)
	})
	t.Setenv("DOCKER_CONFIG", r.path("docker"))
	logIn := func(secret string) (encoded string) {
		encoded = base64.StdEncoding.EncodeToString([]byte("user:" + secret))
		r.write("docker/config.json", fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, g.Listener.Addr(), encoded))
		return encoded
	}
	wrong := logIn("outdated")
	s, c := r.serve()
	eventually(t, "status names the fix", func() bool { return strings.Contains(s.status().Drivers[0].Policies[0].Broken, "pull secret") })
	right := logIn(password)
	eventually(t, "the module decides", func() bool { return c.hears("let in") })
	if logged := s.logged(); strings.Contains(logged, wrong) || strings.Contains(logged, right) {
		t.Error("the log has a credential")
	}
}

func TestReferencesAreChecked(t *testing.T) {
	t.Parallel()
	g, r := startRegistry(t), newRig(t, none)
	good, host := g.push(r, "words"), g.Listener.Addr().String()
	for config, want := range map[string]string{
		good: "",
		"policies: [{wasm: 'oci://" + host + "/team/sayer:v1'}]":                                     "has no digest",
		"policies: [{wasm: 'oci://" + host + "/team/sayer@sha256:abc'}]":                             "a whole SHA-256",
		"policies: [{wasm: 'oci://sayer@sha256:" + strings.Repeat("0", 64) + "'}]":                   "a registry's host",
		"policies: [{wasm: 'oci://" + host + "/team/sayer@sha256:" + strings.Repeat("0", 64) + "'}]": "does not have it",
	} {
		r.write("config.yaml", config)
		v := broker.Validate(t.Context(), r.options.Inputs, slog.New(slog.DiscardHandler))
		if v.Valid != (want == "") || !strings.Contains(v.Text(), want) {
			t.Errorf("%s gives:\n%s", config, v.Text())
		}
	}
	if _, err := broker.InspectPolicy(t.Context(), strings.Split(good, "'")[1], "", nil); err != nil {
		t.Errorf("inspecting a reference: %v", err)
	}
	for _, c := range []struct{ file, to, want string }{{"config.yaml", host + "/team/x", "not a Wasm module"}, {"pushed.wasm", "sayer", "a registry's host"}} {
		if _, _, err := broker.PushPolicy(t.Context(), r.path(c.file), c.to); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("pushing %s to %s gives %v", c.file, c.to, err)
		}
	}
}
