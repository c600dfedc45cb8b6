//go:build long

package proof

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/csiward/csiward/conformance/internal/calllog"
	"github.com/csiward/csiward/conformance/internal/cue"
)

// grace is how long the work of a killed instance is taken to go on.
const grace = 3 * time.Second

// evidence is both sides of a run. Its rules know nothing of how the broker works.
type evidence struct {
	heard    []exchange
	received calllog.Calls
	killed   map[string]time.Time // by instance
}

// rule returns the violations that it finds.
type rule func(evidence) []string

func changes(method string) bool {
	return slices.Contains([]string{create, remove, attach, detach, stage, unstage, publish, unpublish}, method)
}

func tearsDown(method string) bool {
	return method == unpublish || method == unstage || method == detach || method == remove
}

func answeredOK(c calllog.Call) bool { return !c.Running() && codes.Code(c.Code) == codes.OK }

func samePlace(a, b calllog.Call) bool {
	return a.VolumeID == b.VolumeID && a.Path == b.Path && a.NodeID == b.NodeID
}

func show(c calllog.Call) string {
	const clock = "15:04:05.000000"
	end := "never answered"
	if !c.Running() {
		end = fmt.Sprintf("%s at %s %s", codes.Code(c.Code), c.End.Format(clock), c.Message)
	}
	return fmt.Sprintf("[%s %s %s %s%s at %s: %s]", c.Instance, c.Method, c.VolumeID, c.Path, c.NodeID, c.Start.Format(clock), end)
}

// check applies the rules to each volume's part of the evidence.
func (e evidence) check(rules ...rule) (violations []string) {
	volumes := map[string]evidence{}
	for _, x := range e.heard {
		if v := volumes[x.VolumeID]; changes(x.Method) {
			v.heard = append(v.heard, x)
			volumes[x.VolumeID] = v
		}
	}
	for _, c := range e.received {
		v := volumes[c.VolumeID]
		v.received = append(v.received, c)
		volumes[c.VolumeID] = v
	}
	delete(volumes, "") // CreateVolume names none; its OK is proved by the volume's use
	for _, v := range volumes {
		v.killed = e.killed
		for _, rule := range rules {
			violations = append(violations, rule(v)...)
		}
	}
	return violations
}

// overlaps reports the pairs of calls that ran together and must not.
func (e evidence) overlaps(what string, forbidden func(a, b calllog.Call) bool) (violations []string) {
	end := func(c calllog.Call) time.Time {
		if c.Running() {
			return e.killed[c.Instance].Add(grace)
		}
		return c.End
	}
	for i, a := range e.received {
		for _, b := range e.received[i+1:] {
			if b.Start.Before(end(a)) && a.Start.Before(end(b)) && forbidden(a, b) {
				violations = append(violations, fmt.Sprintf("%s: %s and %s", what, show(a), show(b)))
			}
		}
	}
	return violations
}

// ordered is G2, for a run in which no call is cancelled at the driver.
func ordered(e evidence) []string {
	staging := func(c calllog.Call) bool { return c.Method == stage || c.Method == unstage }
	return e.overlaps("conflicting calls ran together", func(a, b calllog.Call) bool {
		if a.Path != "" && b.Path != "" {
			return a.Path == b.Path || staging(a) || staging(b)
		}
		return a.Path == b.Path && (a.NodeID == b.NodeID || a.Method == remove || b.Method == remove)
	})
}

func oneInstanceAtATime(e evidence) []string {
	return e.overlaps("two instances worked on one volume", func(a, b calllog.Call) bool { return a.Instance != b.Instance })
}

// onlyAskedTeardown is G4 and G7: a teardown that no caller asked for is a node's, of something that no caller was given.
func onlyAskedTeardown(e evidence) (violations []string) {
	for _, c := range e.received.Where(func(c calllog.Call) bool { return tearsDown(c.Method) }) {
		asked, live := false, false
		for _, x := range e.heard {
			if samePlace(x.Call, c) && x.Start.Before(c.Start) {
				asked = tearsDown(x.Method)
				live = !asked && (live || answeredOK(x.Call) && x.End.Before(c.Start))
			}
		}
		switch {
		case live:
			violations = append(violations, "a volume in use was torn down: "+show(c))
		case !asked && c.Path == "":
			violations = append(violations, "no caller asked for "+show(c))
		}
	}
	return violations
}

// earnedOK is G5: an OK agrees with the mounts, and is the driver's own or has the evidence that G5 asks for.
func earnedOK(e evidence) (violations []string) {
	for _, x := range e.heard {
		if !answeredOK(x.Call) {
			continue
		}
		given, standing := false, false
		for _, c := range e.received {
			switch {
			case !samePlace(x.Call, c) || c.Start.After(x.End):
			case c.Method != x.Method:
				standing = standing && !answeredOK(c)
			case answeredOK(c) && c.End.Before(x.End):
				given, standing = given || c.End.After(x.Start), true
			}
		}
		switch onNode := x.Path != ""; {
		case onNode && x.Mounted == tearsDown(x.Method):
			violations = append(violations, "an OK disagrees with the mounts: "+show(x.Call))
		case !given && (!onNode || !standing && !tearsDown(x.Method)):
			violations = append(violations, "an OK was invented: "+show(x.Call))
		}
	}
	return violations
}

// soundRun is a volume's life with an undone first publish, and a repeat that the broker answers.
func soundRun() evidence {
	call := func(method, path, node string, second int64) calllog.Call {
		return calllog.Call{Instance: "old", Method: method, VolumeID: "v", Path: path, NodeID: node, Start: time.Unix(second, 0), End: time.Unix(second+1, 0)}
	}
	heard := func(method, path, node string, second int64) exchange {
		c := call(method, path, node, second)
		c.End = c.Start.Add(9 * time.Second)
		return exchange{Call: c, Mounted: method == publish}
	}
	e := evidence{
		heard: []exchange{
			heard(attach, "", nodeID, 10), heard(publish, "/t", "", 20), heard(publish, "/t", "", 30),
			heard(unpublish, "/t", "", 40), heard(detach, "", nodeID, 50),
		},
		received: calllog.Calls{
			call(attach, "", nodeID, 11), call(publish, "/t", "", 21), call(unpublish, "/t", "", 23), call(publish, "/t", "", 25),
			call(unpublish, "/t", "", 41), call(detach, "", nodeID, 51),
		},
		killed: map[string]time.Time{"dead": time.Unix(21, 0)},
	}
	e.received[1].Code = cue.Code(codes.Internal)
	return e
}

func TestTheRulesFindPlantedViolations(t *testing.T) {
	rules := []rule{ordered, oneInstanceAtATime, onlyAskedTeardown, earnedOK}
	if found := soundRun().check(rules...); len(found) > 0 {
		t.Fatalf("a sound run has violations: %q", found)
	}
	for name, test := range map[string]struct {
		plant func(e *evidence)
		want  string
	}{
		"undo during the attempt": {func(e *evidence) { e.received[1].End = time.Unix(24, 0) }, "ran together"},
		"move within the grace":   {func(e *evidence) { e.received[1].Instance, e.received[1].End = "dead", time.Time{} }, "two instances"},
		"undo of a live mount":    {func(e *evidence) { e.received[4].Start = time.Unix(35, 0) }, "in use was torn down"},
		"detach from every node":  {func(e *evidence) { e.received[5].NodeID = "" }, "no caller asked"},
		"OK for a failed publish": {func(e *evidence) { e.received[3].Code = cue.Code(codes.Internal) }, "invented"},
		"OK for a failed detach":  {func(e *evidence) { e.received[5].Code = cue.Code(codes.Internal) }, "invented"},
		"OK for a lost mount":     {func(e *evidence) { e.heard[2].Mounted = false }, "disagrees"},
		"OK for a mount left":     {func(e *evidence) { e.heard[3].Mounted = true }, "disagrees"},
	} {
		e := soundRun()
		test.plant(&e)
		if found := e.check(rules...); !strings.Contains(strings.Join(found, "\n"), test.want) {
			t.Errorf("%s: found %q, want %q", name, found, test.want)
		}
	}
}
