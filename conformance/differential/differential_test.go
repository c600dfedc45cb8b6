//go:build long

package differential

import (
	"cmp"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/csiward/csiward/conformance/internal/habit"
	"github.com/csiward/csiward/conformance/internal/harness"
	"github.com/csiward/csiward/conformance/internal/harnesstest"
)

var (
	suite harnesstest.Suite

	otherBinary = flag.String("csiward", "", "the `binary` to test, in place of one built from the checkout")
	examplesDir = flag.String("examples", "../../deploy/examples", "the `directory` of the example configs")
	showLogs    = flag.Bool("logs", false, "show the logs of the driver and the broker where a pod is worse off")
)

const (
	// nodesPerCore is high because a node mostly waits, for back-offs and restarts.
	nodesPerCore = 6
	nodeLimit    = 5 * time.Minute
)

func TestMain(m *testing.M) { os.Exit(suite.Main(m)) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// harm is a step of a life that went worse with the broker.
type harm struct {
	life string
	step step
	err  error
}

func (h harm) String() string {
	return fmt.Sprintf("%s: without the broker %s, and with it: %v", h.life, h.step, h.err)
}

// comparison plays subjects against their drivers alone. It plays each driver alone only once.
type comparison struct {
	baselines sync.Map // of func() (outcomes, error), by the printed model
	lives     atomic.Int64
}

func programs(t *testing.T) harness.Programs {
	built := suite.Csiward(t)
	return harness.Programs{Csiward: cmp.Or(*otherBinary, built), Self: []string{built, "demo"}}
}

func (c *comparison) baseline(t *testing.T, m model) outcomes {
	programs, dir := programs(t), suite.Dir(t)
	play, _ := c.baselines.LoadOrStore(fmt.Sprint(m), sync.OnceValues(func() (outcomes, error) {
		ctx, cancel := context.WithTimeout(t.Context(), nodeLimit)
		defer cancel()
		n, err := startNode(ctx, programs, dir, m, nil)
		if err != nil {
			return nil, err
		}
		direct, err := n.play(ctx, nil, func(error) bool { return false })
		return direct, cmp.Or(err, n.close(), checkHealthy(m, direct))
	}))
	direct, err := play.(func() (outcomes, error))()
	if err != nil {
		t.Fatalf("without the broker: %v", err)
	}
	return direct
}

// checkHealthy keeps a comparison from passing because nothing works on either side.
func checkHealthy(m model, direct outcomes) error {
	for _, u := range usesOf(m.habits) {
		for _, s := range steps() {
			r := direct[fmt.Sprintf("%s, %s", u, healthy)][s]
			if r.access == nothing || (r.err != nil && !m.habits.Has(habit.ReadonlyImage)) {
				return fmt.Errorf("a healthy %s fails where %s: %w", u, s, r.err)
			}
		}
	}
	return nil
}

// harms returns each step that goes worse with the subject's broker than without.
func (c *comparison) harms(t *testing.T, s subject) (harms []harm) {
	direct := c.baseline(t, s.model)
	ctx, cancel := context.WithTimeout(t.Context(), nodeLimit)
	defer cancel()
	n, err := startNode(ctx, programs(t), suite.Dir(t), s.model, &s.config)
	must(t, err)
	defer func() {
		if *showLogs && (len(harms) > 0 || t.Failed()) {
			t.Log(n.rig.Logs())
		}
		must(t, n.close())
	}()
	if s.profile != "" {
		checkProfile(t, n.broker, s)
	}
	exceptions := s.exceptions()
	brokered, err := n.play(ctx, direct, func(err error) bool {
		return slices.ContainsFunc(exceptions, func(e exception) bool { return e.namedIn(err) })
	})
	must(t, err)
	c.lives.Add(int64(len(direct)))
	for _, life := range slices.Sorted(maps.Keys(direct)) {
		for _, step := range steps() {
			if got := brokered[life][step]; got.access < direct[life][step].access {
				harms = append(harms, harm{life, step, got.err})
			}
		}
	}
	return harms
}

// checkProfile keeps a profile from passing because the broker runs another, or only a part of it.
func checkProfile(t *testing.T, broker *harness.Broker, s subject) {
	var status struct {
		Drivers []struct {
			Profile struct {
				Name    string
				LeftOut json.RawMessage
			}
		}
	}
	text, err := broker.Command(t.Context(), "status", "-o", "json")
	must(t, err)
	must(t, json.Unmarshal(text, &status))
	if got := status.Drivers[0].Profile; got.Name != s.profile || (len(got.LeftOut) > 0 && !s.config.Blind) {
		t.Errorf("the broker chose the profile %q, and left out %s", got.Name, got.LeftOut)
	}
}

func (c *comparison) expectNoHarm(t *testing.T, s subject) {
	harms := c.harms(t, s)
	for _, e := range s.exceptions() {
		before := len(harms)
		if harms = slices.DeleteFunc(harms, func(h harm) bool { return e.namedIn(h.err) }); len(harms) == before {
			t.Errorf("%s is listed as an exception, and no pod was refused with an error that names %s", e.habit, e.setting)
		}
	}
	// One harm leads to the next, so the first of each life is enough.
	for _, h := range slices.CompactFunc(harms, func(a, b harm) bool { return a.life == b.life }) {
		t.Error(h)
	}
}

func TestNoPodIsWorseOff(t *testing.T) {
	t.Parallel()
	subjects := slices.Concat(remedySubjects(), builtinSubjects(), profileSubjects(t), exampleSubjects(t))
	// A probe of a daemon in the pod takes its whole time limit, so those nodes start first.
	waits := func(s subject) bool { return s.model.habits.Has(habit.DaemonInPod) }
	subjects = slices.Concat(
		slices.DeleteFunc(slices.Clone(subjects), func(s subject) bool { return !waits(s) }),
		slices.DeleteFunc(subjects, waits))
	var c comparison
	var running sync.WaitGroup
	slots := make(chan struct{}, nodesPerCore*min(runtime.NumCPU(), 4))
	for _, s := range subjects {
		slots <- struct{}{}
		running.Go(func() {
			defer func() { <-slots }()
			t.Run(s.what+"/"+s.on, func(t *testing.T) { c.expectNoHarm(t, s) })
		})
	}
	running.Wait()
	t.Logf("compared %d lives", c.lives.Load())
}

func TestAConfigThatHarmsIsCaught(t *testing.T) {
	t.Parallel()
	blind := withPolicies("{use: errors, settings: {rules: [{methods: [NodePublishVolume], codes: [Internal], to: Unavailable}]}}")
	blind.Blind = true
	for _, test := range []struct {
		name   string
		config config
		habit  habit.Habit
		want   string
	}{
		{"a pod never starts", withPolicies("rollback"), habit.ChmodAfterMount, "reader, healthy: without the broker a second pod starts, and with it: rpc error"},
		{"a writer cannot write", withPolicies("{use: readonly, settings: {force: true}}"), habit.MountAgain, "writer, healthy: without the broker the first pod starts, and with it: the pod started, and cannot write"},
		{"a pod starts on nothing", blind, habit.TrustFreshTarget, "fail once after the mount: without the broker the first pod starts, and with it: the pod started, and cannot read"},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			harms := new(comparison).harms(t, subject{config: test.config, model: model{habits: driverWith(test.habit)}})
			if !strings.Contains(fmt.Sprint(harms), test.want) {
				t.Errorf("found %v, want %q", harms, test.want)
			}
		})
	}
}
