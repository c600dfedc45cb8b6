package broker_test

import (
	"encoding/json"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/broker/internal/ops/report"
	"github.com/csiward/csiward/broker/internal/state/statedir"
)

func TestABadFileAtStartGivesTheLastGoodConfigWithItsModules(t *testing.T) {
	t.Parallel()
	for name, bad := range map[string]string{
		"a typo": typo, "a bad setting": "policies: [{use: retry, settings: {attempts: many}}]", "empty": "", "cut off": wasm[:len(wasm)-3],
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, wasm)
			r.write("m.wasm", wasmSaying(t, "saved"))
			s, _ := r.serve()
			must(t, s.stop())
			r.write("config.yaml", bad)
			must(t, os.Remove(r.path("m.wasm")))

			for range 2 { // serving the last good config must not spoil it
				s, c := r.serve()
				if config := s.status().Config; !c.hears("saved") || config.Source != report.FromLastGood || len(config.Problems) == 0 {
					t.Errorf("the module says %q under %+v", c.create(), config)
				}
				s.awaitLog("starting from the last good config")
				must(t, s.stop())
			}
		})
	}
}

func TestATypoInTheDriversNameGivesTheLastGoodConfig(t *testing.T) {
	t.Parallel()
	r := newRig(t, recode)
	s, _ := r.serve()
	must(t, s.stop())
	r.write("config.yaml", "drivers: [{name: tset.csi}]\n")
	for range 2 {
		s, c := r.serve()
		if config := s.status().Config; !c.recodes() || config.Source != report.FromLastGood || !strings.Contains(s.logged(), "tset.csi") {
			t.Errorf("the broker runs with %+v", config)
		}
		must(t, s.stop())
	}
}

func TestADamagedCopyOfAModuleDoesNotRun(t *testing.T) {
	t.Parallel()
	r := newRig(t, wasm)
	r.write("m.wasm", wasmSaying(t, "saved"))
	s, _ := r.serve()
	digest := s.status().Drivers[0].Policies[0].SHA256
	must(t, s.stop())
	r.write("config.yaml", typo)
	r.write("state/modules/"+digest, wasmSaying(t, "other"))
	if s, _ = r.serve(); !strings.Contains(s.status().Drivers[0].Policies[0].Broken, digest) {
		t.Errorf("status: %+v", s.status())
	}
}

func TestABadFileWithNothingSavedGivesNoPolicies(t *testing.T) {
	t.Parallel()
	r := newRig(t, typo)
	r.write("state/last-good.json", `{"version": 99}`)
	r.options.Policies = []string{"retry"}
	s, c := r.serve()
	if c.attach("a") != codes.OK || len(s.status().Drivers[0].Policies) != 0 {
		t.Errorf("status: %+v", s.status())
	}
	s.wantMetric(`csiward_config_source{source="no-policies"} 1`)
	r.write("config.yaml", recode)
	eventually(t, "the mended file acts", c.recodes)
}

func TestABadFileWithNoFallbackFails(t *testing.T) {
	t.Parallel()
	r := newRig(t, firstDriver+"typo: 1\n").withoutAddressFlags()
	if err := r.launch().wait(); err == nil || !strings.Contains(err.Error(), "config.yaml:3") {
		t.Errorf("got %v", err)
	}
}

func TestAModuleThatCannotLoadAtStartIsABrokenPolicy(t *testing.T) {
	t.Parallel()
	const broken = wasm + "    match: {methods: [CreateVolume]}\n"
	r := newRig(t, broken)
	s, c := r.serve()
	if c.create() == "" || c.attach("a") != codes.OK || s.status().Drivers[0].Policies[0].Broken == "" {
		t.Errorf("it must reject what it matches and nothing else: %+v", s.status())
	}
	if _, err := os.Stat(r.path("state/last-good.json")); err == nil {
		t.Error("it was saved as good")
	}
	r.write("config.yaml", broken+"    onError: skip\n")
	if s.hangUp(); c.create() != "" {
		t.Errorf("the edit that works round it was not taken: %s", c.create())
	}
	r.write("m.wasm", wasmSaying(t, "arrived"))
	eventually(t, "the module decides", func() bool { return c.hears("arrived") })
}

func TestABrokenPolicyIsLoadedAgainThoughNoFileChanges(t *testing.T) {
	t.Parallel()
	r := newRig(t, "policies: [{exec: wrapper, onError: skip}]\n")
	r.write("wrapper", "#!/bin/sh\nexec $DIR/plugin\n")
	must(t, os.Chmod(r.path("wrapper"), 0o700))
	s, _ := r.serve()
	broken := func() bool { return s.status().Drivers[0].Policies[0].Broken != "" }
	if !broken() {
		t.Fatal("not broken")
	}
	must(t, os.Symlink(plugin(t), r.path("plugin")))
	eventually(t, "the policy is mended", func() bool { return !broken() })
	eventually(t, "the mended config is saved", func() bool {
		_, err := os.Stat(r.path("state/last-good.json"))
		return err == nil
	})
}

func TestASecondBrokerWaitsReadyAndTakesOver(t *testing.T) {
	t.Parallel()
	r := newRig(t, none)
	first, c := r.serve()
	second, third := r.launch(), r.launch()
	second.awaitLog("waiting to take over")
	third.awaitLog("waiting to take over")
	must(t, third.stop())
	second.wantMetric("csiward_waiting 1")
	if ready, _ := second.get("/readyz"); ready != 200 || c.attach("a") != codes.OK || len(first.status().Drivers) != 1 {
		t.Errorf("the second's /readyz is %d, or it disturbed the first", ready)
	}

	r.write("config.yaml", recode)
	must(t, first.stop())
	second.awaitLog("front open")
	if records := second.status().Drivers[0].Records; records != 1 || !r.dial("front.sock").recodes() {
		t.Errorf("it took over with %d records, or with the file as it was earlier", records)
	}
}

func TestAnUnusableStateDirCostsNoCall(t *testing.T) {
	t.Parallel()
	r := newRig(t, recode+"  - wasm: m.wasm\n")
	r.write("m.wasm", wasmSaying(t, "loaded"))
	r.write("state", "a file in the folder's place")
	s, c := r.serve()
	if c.attach("a") != codes.OK || !c.recodes() || !c.hears("loaded") {
		t.Error("a call or a policy failed")
	}
	s.wantMetric("csiward_state_writable 0")
	r.write("config.yaml", "bypass: true\n"+recode)
	if s.hangUp(); c.recodes() {
		t.Error("there is no way left to stop a policy")
	}
}

func TestWhatCouldNotBeSavedIsSavedLater(t *testing.T) {
	t.Parallel()
	r := newRig(t, recode)
	r.write("state/last-good.json/in-the-way", "")
	s, _ := r.serve()
	s.wantMetric("csiward_state_writable 0")
	must(t, os.RemoveAll(r.path("state/last-good.json")))
	s.awaitLog("can be written again")
	if _, err := os.Stat(r.path("state/last-good.json")); err != nil {
		t.Error(err)
	}
}

func TestATakenPortOrSocketIsWaitedFor(t *testing.T) {
	t.Parallel()
	r := newRig(t, none)
	port, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	r.options.HTTPEndpoint = port.Addr().String()
	holder := startDriver(t, "holder.csi", r.path("front.sock"))
	s := r.launch()
	s.awaitLog("the front cannot open")
	holder.stop()
	if s.awaitLog("front open"); r.dial("front.sock").attach("a") != codes.OK {
		t.Error("a call failed for want of the HTTP port")
	}
	must(t, port.Close())
	if healthy, _ := s.get("/healthz"); healthy != 200 {
		t.Errorf("/healthz is %d", healthy)
	}
}

func TestG8StateIsPrivateAndHoldsNoSecret(t *testing.T) {
	t.Parallel()
	r := newRig(t, recode+"  - wasm: m.wasm\n")
	r.write("m.wasm", wasmSaying(t, "x"))
	r.options.StateDir = r.path(strings.Repeat("long-", 40))
	s, c := r.serve()
	c.attach("a")
	c.attach("fail")
	_, err := s.admin.Bypass(t.Context(), true, "errors", "a")
	must(t, err)
	explanation, err := s.admin.Explain(t.Context(), "fail")
	must(t, err)
	said, err := json.Marshal(explanation)
	must(t, err)
	if _, metrics := s.get("/metrics"); !strings.Contains(string(said), "on fire") || strings.Contains(string(said)+metrics+s.logged(), password) {
		t.Errorf("explain lacks the error, or the password shows:\n%s", said)
	}

	var names []string
	must(t, filepath.WalkDir(r.options.StateDir, func(path string, e fs.DirEntry, err error) error {
		must(t, err)
		info, err := e.Info()
		if data, _ := os.ReadFile(path); err == nil && (info.Mode().Perm()&0o077 != 0 || strings.Contains(string(data), password)) {
			t.Errorf("%s has mode %s, or holds the password", path, info.Mode())
		}
		names = append(names, e.Name())
		return err
	}))
	if all := strings.Join(names, " "); !strings.Contains(all, "admin.sock") || !strings.Contains(all, "journal.db") {
		t.Errorf("the state directory holds %s", all)
	}
}

func TestARestartDoesNotCrashAFragileDriverAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t, none)
	r.driver.fragile.Store(true)
	s := r.launch()
	s.awaitLog("the driver stopped during a call of the broker's own")
	must(t, s.stop())
	startDriver(t, "test.csi", r.path("driver.sock")).fragile.Store(true)
	if _, c := r.serve(); c.attach("a") != codes.OK {
		t.Error("the driver does not serve")
	}
}

func TestStoppingFinishesRunningCalls(t *testing.T) {
	t.Parallel()
	r := newRig(t, recode)
	s, c := r.serve()
	running := c.hang(r.driver, "hang")
	s.term()
	eventually(t, "the front is removed", func() bool {
		_, err := os.Stat(r.path("front.sock"))
		return err != nil
	})
	if status := s.status(); status.Phase != report.Stopping || len(status.Running) != 1 {
		t.Errorf("status: %+v", status)
	}
	if r.driver.release(); <-running != codes.OK {
		t.Error("the running call failed")
	}
	must(t, s.wait())
}

func TestStoppingCutsACallThatNeverEnds(t *testing.T) {
	t.Parallel()
	r := newRig(t, "policies: [deadline]\n")
	r.options.ShutdownTimeout = 50 * time.Millisecond
	s, c := r.serve()
	running := c.hang(r.driver, "hang")
	must(t, s.stop())
	if code := <-running; code != codes.Unavailable && code != codes.Canceled {
		t.Errorf("the caller got %s, which is final", code)
	}
}

func TestATypoInAPolicyKeepsTheRestOfTheFile(t *testing.T) {
	t.Parallel()
	for name, bad := range map[string]string{"a name": "[erors]", "a setting": "[{use: retry, settings: {attempts: many}}]"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, "drivers: [{register: {dir: $DIR/registry, path: /plugins/front.sock}, policies: "+bad+"}]\n")
			r.write("registry/.keep", "")
			s, c := r.serve()
			if d := s.status().Drivers[0]; c.attach("a") != codes.OK || d.Registration == "" || !c.hears("the config file is bad") {
				t.Errorf("status: %+v", s.status())
			}
		})
	}
}

func TestASavedConfigThatIsNoLongerGoodStopsARolloutAndNoPod(t *testing.T) {
	t.Parallel()
	const dead = "policies: [{rules: [{methods: [ControllerPublishVolume], when: 'method == \"Typo\"', reject: {code: Aborted}}]}]\n"
	r := newRig(t, dead)
	saved := statedir.At(r.path("state"))
	must(t, saved.Create())
	must(t, saved.SaveLastGood(statedir.LastGood{File: r.path("config.yaml"), Text: []byte(dead)}))
	s, c := r.serve()
	s.awaitLog("BAD TOO")
	if ready, _ := s.get("/readyz"); ready == 200 || c.attach("a") != codes.OK || !c.hears("the config file is bad") {
		t.Errorf("/readyz is %d under %+v", ready, s.status())
	}
}

func TestASavedConfigThatAnotherHasReplacedLetsNoCreateThrough(t *testing.T) {
	t.Parallel()
	r := newRig(t, recode)
	for _, text := range []string{recode, recode + "  - {wasm: absent.wasm, mode: observe}\n"} {
		r.write("config.yaml", text)
		s, _ := r.serve()
		must(t, s.stop())
	}
	r.write("config.yaml", typo)
	s, c := r.serve()
	if !c.recodes() || !c.hears("the config file is bad") {
		t.Errorf("a create hears %q under %+v", c.create(), s.status().Config)
	}
	r.write("config.yaml", recode)
	eventually(t, "creates go on", func() bool { return c.create() == "" })
	must(t, s.stop())
	r.write("config.yaml", typo)
	if _, c = r.serve(); c.create() != "" {
		t.Errorf("a config that was saved again is still taken for outdated: %s", c.create())
	}
}

func TestABrokerThatWouldTakeOverWithoutPoliciesIsNotReady(t *testing.T) {
	t.Parallel()
	r := newRig(t, "policies: [{use: retry, settings: {attempts: many}}]\n")
	r.serve()
	second := r.launch()
	second.awaitLog("waiting to take over")
	if ready, why := second.get("/readyz"); ready == 200 || !strings.Contains(why, "attempts") {
		t.Errorf("/readyz is %d: %s", ready, why)
	}
	r.write("config.yaml", none)
	eventually(t, "it is ready", func() bool {
		ready, _ := second.get("/readyz")
		return ready == 200
	})
}

func TestCoversThatLeavesOutACreateIsAFinding(t *testing.T) {
	t.Parallel()
	r := newRig(t, wasm+"    covers: [NodePublishVolume]\n")
	r.write("m.wasm", wasmSaying(t, "x"))
	if s, _ := r.serve(); !strings.Contains(strings.Join(s.status().Drivers[0].Warnings, ""), "covers: lacks CreateVolume") {
		t.Errorf("status: %+v", s.status())
	}
}

func TestAModuleThatObservesHoldsUpNoneThatEnforces(t *testing.T) {
	t.Parallel()
	r := newRig(t, wasm+"  - {exec: slow, mode: observe, timeout: 5m}\n")
	r.write("m.wasm", wasmSaying(t, "loaded"))
	r.write("slow", "#!/bin/sh\nuntil [ -e $DIR/gate ]; do sleep 0.05; done\n")
	must(t, os.Chmod(r.path("slow"), 0o700))
	s := r.launch()
	if c := r.dial("front.sock"); !c.hears("loaded") || !s.status().Drivers[0].Policies[1].Loading {
		t.Errorf("status: %+v", s.status())
	}
	r.write("gate", "")
}
