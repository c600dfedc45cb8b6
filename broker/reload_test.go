package broker_test

import (
	"os"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/broker/internal/ops/report"
)

func TestAReloadKeepsConnectionsAndRunningCalls(t *testing.T) {
	t.Parallel()
	r := newRig(t, none)
	s, c := r.serve()
	running := c.hang(r.driver, "hang")

	r.write("config.yaml", recode)
	eventually(t, "the changed file acts", c.recodes)
	r.write("config.yaml", none)
	if s.hangUp(); c.recodes() {
		t.Error("the policy acts after SIGHUP removed it")
	}
	if r.driver.release(); <-running != codes.OK {
		t.Error("the running call failed")
	}
}

func TestAConfigMapSwapReloadsTheConfigOrAModule(t *testing.T) {
	t.Parallel()
	r := newRig(t, none)
	swap := func(version, config, words string) {
		r.write("map/"+version+"/config.yaml", config)
		r.write("map/"+version+"/m.wasm", wasmSaying(t, words))
		old, _ := os.Readlink(r.path("map/..data"))
		must(t, os.Symlink(version, r.path("map/..data_tmp")))
		must(t, os.Rename(r.path("map/..data_tmp"), r.path("map/..data")))
		if old != "" {
			must(t, os.RemoveAll(r.path("map/"+old)))
		}
	}
	swap("..1", wasm, "one")
	must(t, os.Symlink("..data/config.yaml", r.path("map/config.yaml")))
	must(t, os.Symlink("..data/m.wasm", r.path("map/m.wasm")))
	r.options.File = r.path("map/config.yaml")
	s, c := r.serve()

	swap("..2", wasm, "two")
	eventually(t, "the swapped module decides", func() bool { return c.hears("two") })
	swap("..3", recode+"  - wasm: m.wasm\n", "two")
	eventually(t, "the swapped config acts", c.recodes)
	if loads := strings.Count(s.logged(), "runtime=wasm"); loads != 2 {
		t.Errorf("the module was loaded %d times, though it had two contents", loads)
	}
	r.write("map/..3/m.wasm", wasmSaying(t, "three"))
	eventually(t, "a module that changed alone decides", func() bool { return c.hears("three") })
}

func TestAFileIsNotReadWhileItsWriterHasItOpen(t *testing.T) {
	t.Parallel()
	r := newRig(t, recode)
	s, c := r.serve()
	f, err := os.Create(r.path("config.yaml"))
	must(t, err)
	_, err = f.WriteString("version: 1\n") // valid, and without policies
	must(t, err)
	if s.awaitLog("still open for writing"); !c.recodes() {
		t.Error("half a file stripped the policies")
	}
	_, err = f.WriteString("policies: [retry]\n")
	must(t, err)
	must(t, f.Close())
	eventually(t, "the whole file is in force", func() bool { return !c.recodes() })
}

const (
	firstDriver  = "drivers:\n  - {listen: $DIR/front.sock, instances: [$DIR/driver.sock], policies: [retry]}\n"
	secondDriver = "  - {listen: $DIR/front2.sock, instances: [$DIR/driver2.sock], policies: [retry]}\n"
)

func (r *rig) withoutAddressFlags() *rig {
	r.options.Endpoint, r.options.CSIAddress = "", ""
	return r
}

func TestAReloadAddsAndRemovesDrivers(t *testing.T) {
	t.Parallel()
	r := newRig(t, firstDriver).withoutAddressFlags()
	s, c := r.serve()
	second := startDriver(t, "test.csi", r.path("driver2.sock"))
	r.write("config.yaml", firstDriver+secondDriver)
	c2 := r.dial("front2.sock")
	if c2.attach("a") != codes.OK || c2.attach("b") != codes.OK || c.attach("c") != codes.OK {
		t.Fatal("an attach failed")
	}
	if d := s.status().Drivers; d[0].Records != 1 || d[1].Records != 2 {
		t.Errorf("drivers of one name share their records: %+v", d)
	}

	running := c2.hang(second, "hang")
	r.write("config.yaml", firstDriver)
	if s.hangUp(); s.status().Drivers[1].Front != report.FrontClosing {
		t.Error("the removed driver is not closing")
	}
	if second.release(); <-running != codes.OK {
		t.Error("the removed driver's running call failed")
	}
	eventually(t, "the removed driver is gone", func() bool { return len(s.status().Drivers) == 1 })
	if _, err := os.Stat(r.path("front2.sock")); err == nil || c.attach("c") != codes.OK {
		t.Error("it is not just the removed driver's front that closed")
	}
}

func TestAMovedFrontKeepsItsRecords(t *testing.T) {
	t.Parallel()
	r := newRig(t, firstDriver).withoutAddressFlags()
	s, c := r.serve()
	c.attach("a")
	r.write("config.yaml", strings.Replace(firstDriver, "front", "moved", 1))
	r.dial("moved.sock").attach("b")
	eventually(t, "one driver has both records", func() bool {
		d := s.status().Drivers
		return len(d) == 1 && d[0].Records == 2
	})
}

func TestDriversAreIndependent(t *testing.T) {
	t.Parallel()
	r := newRig(t, firstDriver+secondDriver).withoutAddressFlags()
	s, c := r.serve()
	if ready, _ := s.get("/readyz"); c.attach("a") != codes.OK || ready != 503 {
		t.Errorf("with the second driver absent, the first must serve and /readyz be 503, not %d", ready)
	}
	if _, err := os.Stat(r.path("front2.sock")); err == nil {
		t.Error("a front opened before its driver answered")
	}

	startDriver(t, "other.csi", r.path("driver2.sock"))
	c2 := r.dial("front2.sock")
	const hung = 50
	for i := range hung {
		c.hang(r.driver, "hang"+strings.Repeat("-", i))
	}
	s.hangUp()
	for i := range hung {
		if code := c2.attach("hung" + strings.Repeat("-", i)); code != codes.OK {
			t.Fatalf("beside a hung driver, the other got %s", code)
		}
	}
	eventually(t, "only the hung calls run", func() bool { return len(s.status().Running) == hung })
	if oldest := s.status().Running[0]; oldest.Driver != "test.csi" || oldest.Volume != "hang" || oldest.State != "at-driver" {
		t.Errorf("the oldest call is %+v", oldest)
	}
	if ready, _ := s.get("/readyz"); ready != 200 {
		t.Errorf("/readyz is %d", ready)
	}
}

func TestEnforceOnAndBypassInTheConfig(t *testing.T) {
	t.Parallel()
	r := newRig(t, none)
	r.options.NodeName = "canary-1"
	s, c := r.serve()
	for _, row := range []struct{ config, mode string }{
		{recode + "    enforceOn: {nodes: [canary-*]}\n", "enforce"},
		{recode + "    enforceOn: {nodes: [other-*]}\n", "observe"},
		{recode + "    mode: off\n", "off"},
		{recode + "bypass: true\n", "bypassed"},
	} {
		r.write("config.yaml", row.config)
		s.hangUp()
		if acts, p := c.recodes(), s.status().Drivers[0].Policies[0]; acts != (row.mode == "enforce") || string(p.Mode) != row.mode {
			t.Errorf("%s acts: %t, shown as %s", row.config, acts, p.Mode)
		}
	}
	s.awaitLog("not carried out")
}

func TestRegistrationFollowsTheConfig(t *testing.T) {
	t.Parallel()
	r := newRig(t, "drivers: [{register: {dir: $DIR/reg, path: /kubelet/front.sock}}]\n")
	s, _ := r.serve()
	socket := func() os.FileInfo {
		info, _ := os.Stat(r.path("reg/test.csi-reg.sock"))
		return info
	}
	eventually(t, "the registration socket exists", func() bool { return socket() != nil })
	before := socket()
	if s.hangUp(); socket() == nil || !socket().ModTime().Equal(before.ModTime()) {
		t.Error("an unchanged reload made kubelet register again")
	}
	s.wantMetric(`csiward_registered{driver_name="test.csi",listen="` + r.path("front.sock") + `"} 0`)
	r.write("config.yaml", none)
	if s.hangUp(); socket() != nil {
		t.Error("the registration outlived its config")
	}
}
