//go:build long

package differential

import (
	"flag"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/csiward/csiward/conformance/internal/cue"
	"github.com/csiward/csiward/conformance/internal/habit"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the `number` of the first mix; the others follow it")
	mixCount  = flag.Uint64("mixes", usualMixes, "how many random mixes of habits and faults to play")
)

const (
	usualMixes  = 14
	livesPerMix = 10
	// profilesPerMix play a mix beside generic. They rotate with the seed, so that a few mixes in a row meet them all.
	profilesPerMix = 3
)

type dice struct{ *rand.Rand }

// newDice gives each part of a mix dice of its own, so that a new habit leaves the rest of a seed's mix as it is.
func newDice(seed uint64, part string) dice {
	return dice{rand.New(rand.NewPCG(seed, uint64(crc32.ChecksumIEEE([]byte(part)))))} //nolint:gosec // it must repeat
}

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func pick[T any](d dice, from ...T) T { return from[d.IntN(len(from))] }

// drawHabits draws what a driver mounts, where it does so, and any other ways that it has.
func drawHabits(seed uint64) habit.Set {
	type set = habit.Set
	d, disk := newDice(seed, "mounts"), set{habit.Durable}
	habits := slices.Concat(
		pick(d, disk, disk, disk, disk, disk, set{habit.Fuse}, set{habit.Fuse}, set{habit.Fuse, habit.LateMount}, set{habit.DaemonInPod},
			set{habit.HostBind}, set{habit.Symlink}, set{habit.PlainDirectory}, set{habit.Refresh}, nil),
		pick(d, nil, nil, nil, set{habit.NoStage}, set{habit.NoStage}, set{habit.EmptyStage}, set{habit.StageInSubdirectory}, set{habit.Inline}),
	)
	for _, h := range habit.All() {
		if n := odds(h, habits); n > 0 && !habits.Has(h) && newDice(seed, string(h)).oneIn(n) {
			habits = append(habits, h)
		}
	}
	return habits
}

// odds returns in how many drivers like this one the habit is added once, or 0 for never.
func odds(h habit.Habit, habits habit.Set) int {
	switch h {
	case habit.Durable, habit.Fuse, habit.LateMount, habit.DaemonInPod, habit.HostBind, habit.Symlink, habit.PlainDirectory,
		habit.NoStage, habit.EmptyStage, habit.StageInSubdirectory, habit.Inline, habit.NeedsAttach, habit.DropSession, habit.TrustCachedStat:
		return 0
	case habit.ChmodAfterMount, habit.ResizeAfterMount:
		if !laterStepMayAlwaysFail(habits) {
			return 0
		}
		return 3
	case habit.MountAgain:
		// A bind over a bind of the same shared mount doubles the mount table.
		if habits.Has(habit.HostBind) || habits.MountsStage() {
			return 0
		}
		return 4
	case habit.TrustMount, habit.NoAttach, habit.NoBlock:
		return 2
	case habit.BindUnchecked, habit.RefuseUnmounted:
		return 4
	default:
		return 8
	}
}

// story draws a use, and for it a lasting fault, a passing one or both.
func (d dice) story(habits habit.Set) story {
	uses := usesOf(habits)
	s := story{use: pick(d, uses[0], pick(d, uses...)), patience: 1 + d.IntN(lateCalls+2)}
	from := func(all []fault) fault {
		return pick(d, slices.DeleteFunc(all, func(f fault) bool {
			// An error beside a mount that is on its way starts a race, with or without the broker.
			races := habits.Has(habit.LateMount) && slices.ContainsFunc(f.cues, func(c cue.Cue) bool { return c.Fault == cue.FailAfter || c.Fault == cue.FailAfterMount })
			return races || !f.canMeet(habits, s.use)
		})...)
	}
	s.fault = from(passingFaults())
	// Cues do not outlast the driver, and what a timed fault does beside another would depend on the machine's speed.
	if s.fault.wholeNode || s.fault.timed {
		return s
	}
	switch lasting := from(lastingFaults(d.wording())); d.IntN(4) {
	case 0:
	case 1:
		s.fault = lasting.and(s.fault)
	default:
		s.fault = lasting
	}
	if s.quitter = d.oneIn(3); d.oneIn(5) {
		s.passBy = 2 + d.IntN(2)
	}
	return s
}

func drawMix(seed uint64) model {
	d, m := newDice(seed, "stories"), model{habits: drawHabits(seed)}
	for len(m.drawn) < livesPerMix {
		s := d.story(m.habits)
		if !slices.ContainsFunc(m.drawn, func(other story) bool { return other.name() == s.name() }) {
			m.drawn = append(m.drawn, s)
		}
	}
	return m
}

// mixSubjects puts each mix behind generic, and behind profiles of drivers that lack some of its habits.
func mixSubjects(t *testing.T, first, count uint64) (subjects []subject) {
	named := slices.DeleteFunc(readProfiles(t), func(p profileFile) bool { return len(p.Drivers) == 0 })
	for seed := first; seed < first+count; seed++ {
		m := drawMix(seed)
		others := slices.DeleteFunc(slices.Clone(named), func(p profileFile) bool {
			return !slices.ContainsFunc(m.habits, func(h habit.Habit) bool { return !slices.Contains(p.Habits, string(h)) })
		})
		playing := []profileFile{{name: "generic"}}
		for i := range uint64(min(profilesPerMix, len(others))) {
			playing = append(playing, others[(seed*profilesPerMix+i)%uint64(len(others))])
		}
		for _, p := range playing {
			s := p.subject(m)
			s.what, s.on, s.flags = fmt.Sprint("mix/", seed), p.name, fmt.Sprintf("-seed %d -mixes 1", seed)
			subjects = append(subjects, s)
		}
	}
	return subjects
}

func TestTheUsualMixesMeetEveryProfile(t *testing.T) {
	met := map[string]bool{}
	for _, s := range mixSubjects(t, 1, usualMixes) {
		met[s.on] = true
	}
	for _, p := range readProfiles(t) {
		if !met[p.name] {
			t.Errorf("no mix meets %s; raise usualMixes", p.name)
		}
	}
}
