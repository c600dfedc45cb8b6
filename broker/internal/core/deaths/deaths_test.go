package deaths

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/csi/wire"
	"github.com/csiward/csiward/plugins/policy"
)

// driver runs one instance at a time.
type driver struct {
	wire.Instances
	log      *Log
	number   int
	version  string
	replaced []wire.InstanceID
	reads    map[wire.InstanceID]time.Time
}

func (d *driver) Replaced(id wire.InstanceID) bool          { return slices.Contains(d.replaced, id) }
func (d *driver) LastLostRead(id wire.InstanceID) time.Time { return d.reads[id] }
func (d *driver) loseRead(ago time.Duration)                { d.reads[d.id()] = time.Now().Add(-ago) }

func (d *driver) id() wire.InstanceID          { return wire.InstanceID(fmt.Sprint(d.number)) }
func (d *driver) Gone(id wire.InstanceID) bool { return id != d.id() }
func (d *driver) Driver() *policy.Driver       { return &policy.Driver{Version: d.version} }

func (d *driver) lose(name, volume string) {
	d.log.Ended(d.id(), method.Find(name), volume, wire.Result{Delivery: policy.Delivery_LOST})
}

func (d *driver) answer(name, volume string, code codes.Code) {
	d.log.Ended(d.id(), method.Find(name), volume, wire.Result{Delivery: policy.Delivery_ANSWERED, Status: status.New(code, "")})
}

func (d *driver) dieIn(name string, volumes ...string) {
	for _, volume := range volumes {
		d.lose(name, volume)
	}
	d.number++
}

func describe(deaths []*policy.Death) string {
	var words []string
	for _, death := range deaths {
		switch {
		case death.Method == "":
			words = append(words, "elsewhere")
		case death.Recovered:
			words = append(words, "recovered")
		case death.Alone:
			words = append(words, "alone")
		default:
			words = append(words, "running")
		}
	}
	return strings.Join(words, " ")
}

func TestDeathsAsTheyConcernAVolume(t *testing.T) {
	const stage, unstage, remove = policy.NodeStageVolume, policy.NodeUnstageVolume, policy.DeleteVolume
	for name, c := range map[string]struct {
		play func(d *driver)
		want string
	}{
		"newest first":                   {func(d *driver) { d.dieIn(stage, "v"); d.dieIn(stage, "v", "w"); d.dieIn(stage, "w") }, "elsewhere running alone"},
		"a teardown is no set-up call":   {func(d *driver) { d.dieIn(unstage, "v") }, "running"},
		"a living instance":              {func(d *driver) { d.lose(stage, "v") }, ""},
		"an abandoned call":              {func(d *driver) { d.lose(stage, "v"); d.answer(stage, "v", codes.Aborted); d.dieIn(stage) }, "alone"},
		"one that has ended since":       {func(d *driver) { d.lose(stage, "w"); d.answer(stage, "w", codes.OK); d.dieIn(stage, "v") }, "alone"},
		"an OK since":                    {func(d *driver) { d.dieIn(stage, "v"); d.answer(stage, "v", codes.OK) }, "recovered"},
		"an OK to another method":        {func(d *driver) { d.dieIn(stage, "v"); d.answer(unstage, "v", codes.OK) }, "alone"},
		"an upgrade side by side":        {func(d *driver) { d.replaced = append(d.replaced, d.id()); d.dieIn(stage, "v") }, ""},
		"an upgrade in place":            {func(d *driver) { d.dieIn(stage, "v"); d.version = "2" }, ""},
		"a read was open":                {func(d *driver) { d.loseRead(0); d.dieIn(stage, "v") }, "running"},
		"a read was given up long ago":   {func(d *driver) { d.loseRead(time.Hour); d.dieIn(stage, "v") }, "alone"},
		"another call of the volume":     {func(d *driver) { d.lose(unstage, "v"); d.dieIn(stage, "v") }, "running"},
		"the same call twice":            {func(d *driver) { d.lose(stage, "v"); d.dieIn(stage, "v") }, "alone"},
		"a stage in changing company":    {func(d *driver) { d.dieIn(stage, "v", "w"); d.dieIn(stage, "v", "x") }, "running running"},
		"a delete":                       {func(d *driver) { d.dieIn(remove, "v") }, "alone"},
		"a delete in company":            {func(d *driver) { d.dieIn(remove, "v", "w") }, "running"},
		"a delete in changing company":   {func(d *driver) { d.dieIn(remove, "v", "w"); d.dieIn(remove, "v", "x") }, "alone alone"},
		"a delete in the same company":   {func(d *driver) { d.dieIn(remove, "v", "w"); d.dieIn(remove, "v", "w", "x") }, "running running"},
		"a delete, each time with reads": {func(d *driver) { d.loseRead(0); d.dieIn(remove, "v"); d.loseRead(0); d.dieIn(remove, "v") }, "running running"},
		"only the latest": {func(d *driver) {
			for range 20 {
				d.dieIn(stage, "v")
			}
		}, strings.Repeat(" alone", maxDeaths)[1:]},
	} {
		d := &driver{reads: map[wire.InstanceID]time.Time{}}
		d.log = New(d, d, time.Now)
		if c.play(d); describe(d.log.Of("v")) != c.want {
			t.Errorf("%s: got %q, want %q", name, describe(d.log.Of("v")), c.want)
		}
	}
}
