//go:build long

package differential

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/csiward/csiward/conformance/internal/cue"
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
	// nodeLimit leaves room for a profile that waits 30 s at each call for a mount that never comes.
	nodeLimit = 15 * time.Minute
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
	baselines sync.Map // of func() (outcomes, error), by the model's key
	lives     atomic.Int64
	// starts counts the pods that got a working volume without the broker, and late those of them that the broker cost a call.
	starts, late atomic.Int64
}

func programs(t *testing.T) harness.Programs {
	built := suite.Csiward(t)
	return harness.Programs{Csiward: cmp.Or(*otherBinary, built), Self: []string{built, "demo"}}
}

func (c *comparison) baseline(t *testing.T, m model) outcomes {
	programs, dir := programs(t), suite.Dir(t)
	play, _ := c.baselines.LoadOrStore(m.key(), sync.OnceValues(func() (outcomes, error) {
		ctx, cancel := context.WithTimeout(t.Context(), nodeLimit)
		defer cancel()
		n, err := startNode(ctx, programs, dir, m, nil)
		if err != nil {
			return nil, err
		}
		lives, err := n.play(ctx, nil, func(error) bool { return false })
		direct := outcomes{}
		for _, l := range lives {
			direct[l.name()] = l.outcome
		}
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
	if m.drawn != nil {
		return nil // some habits do not go together
	}
	for _, u := range usesOf(m.habits) {
		for _, s := range steps() {
			r := direct[fmt.Sprintf("%s, %s", u, healthy)][s]
			if (r.access == nothing && s != quitterEnds) || (r.err != nil && !m.habits.Has(habit.ReadonlyImage)) {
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
	orders := s.orders()
	lives, err := n.play(ctx, direct, func(err error) bool {
		return slices.ContainsFunc(orders, func(o order) bool { return o.namedIn(err) })
	})
	must(t, err)
	for _, l := range lives {
		c.count(l)
		harms = append(harms, l.harms()...)
	}
	return harms
}

func (c *comparison) count(l *life) {
	c.lives.Add(1)
	for _, s := range []step{firstStarts, secondStarts, nextStarts} {
		if l.goal[s].access == nothing {
			continue
		}
		if c.starts.Add(1); l.outcome[s].failed > l.goal[s].failed {
			c.late.Add(1)
		}
	}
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
	for _, o := range s.orders() {
		before := len(harms)
		if harms = slices.DeleteFunc(harms, func(h harm) bool { return o.namedIn(h.err) }); len(harms) == before {
			t.Errorf("%s is listed as stopped by an order, and no pod was refused with an error that names %s", o.habit, o.setting)
		}
	}
	// One harm leads to the next, so the first of each life is enough.
	for _, h := range slices.CompactFunc(harms, func(a, b harm) bool { return a.life == b.life }) {
		t.Error(h)
	}
	if t.Failed() {
		t.Logf("the driver's habits: %s\nto repeat it: go test -tags long ./conformance/differential -run '^%s$' -logs %s",
			s.model.habits, strings.ReplaceAll(t.Name(), "/", "$/^"), s.flags)
	}
}

func TestNoPodIsWorseOff(t *testing.T) {
	t.Parallel()
	subjects := slices.Concat(mixSubjects(t, *firstSeed, *mixCount), remedySubjects(), builtinSubjects(), profileSubjects(t), exampleSubjects(t))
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
	t.Logf("compared %d lives, in which %d pods got a working volume without the broker; with it %d did so later", c.lives.Load(), c.starts.Load(), c.late.Load())
	if c.starts.Load() < c.lives.Load()/2 && c.lives.Load() > 10*livesPerMix {
		t.Error("too few pods start without the broker for the comparison to mean much")
	}
}

// From outside, a tmpfs that was never filled looks the same as one that needs no filling.
func TestATmpfsWhoseLaterStepAlwaysFailsStaysRefused(t *testing.T) {
	t.Parallel()
	chmodFails := story{use: writer, fault: lastingFaults(wording{text: "chmod failed"})[0], patience: 2}
	for name, want := range map[string]struct {
		habits habit.Set
		held   []step
	}{
		"a tmpfs": {nil, []step{firstStarts, secondStarts, firstGoesOn, nextStarts}},
		"a disk":  {habit.Set{habit.Durable}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := model{habits: append(want.habits, habit.NoStage, habit.ChmodAfterMount), drawn: []story{chmodFails}}
			var held []step
			for _, h := range new(comparison).harms(t, profileFile{name: "generic"}.subject(m)) {
				if held = append(held, h.step); !strings.Contains(h.err.Error(), "chmod failed") {
					t.Error(h)
				}
			}
			if !slices.Equal(held, want.held) {
				t.Errorf("these went worse: %q, want %q", held, want.held)
			}
		})
	}
}

func TestADriverThatCannotStartIsAnError(t *testing.T) {
	t.Parallel()
	missing := harness.Programs{Csiward: suite.Csiward(t), Self: []string{"/no/such/program"}}
	if _, err := startNode(t.Context(), missing, suite.Dir(t), model{}, &config{}); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the start ended with %v", err)
	}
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
		{"a pod never starts", withPolicies("{use: rollback, settings: {fills: true}}"), habit.ChmodAfterMount, "reader, healthy: without the broker a second pod starts, and with it"},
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

func TestAFourthLostCallIsCaught(t *testing.T) {
	t.Parallel()
	m := model{habits: habit.Set{habit.Durable, habit.NoStage, habit.TrustMount}}
	// Without the broker one call fails, and the next takes its mount for finished.
	for _, times := range []int{1 + lateCalls, 2 + lateCalls} {
		failures := fault{name: fmt.Sprint(times, " failures"), cues: []cue.Cue{{Fault: cue.FailAfterMount, Method: publish, Times: times}}}
		m.drawn = append(m.drawn, story{use: writer, fault: failures, patience: 2})
	}
	harms := new(comparison).harms(t, subject{config: withPolicies("{use: rollback, settings: {fills: true}}"), model: m})
	const want = "writer, 5 failures: without the broker the first pod starts, and with it: only after 5 failed calls, against 1"
	if len(harms) != 1 || harms[0].String() != want {
		t.Errorf("found %v, want %q", harms, want)
	}
}
