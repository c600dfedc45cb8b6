//go:build cluster

package cluster

import (
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
)

const (
	stageFailures = 7
	absence       = 20 * time.Second
)

// BenchmarkRecovery reports the time from creating a pod until the API server shows its container running.
func BenchmarkRecovery(b *testing.B) {
	for _, broker := range []bool{false, true} {
		b.Run("stage/"+side(broker), func(b *testing.B) {
			t := newTrial(b, "recover-stage", broker, spec{Controller: true, nodeConfig: "policies: [retry]"})
			t.install()
			t.awaitDriver()
			var healthy, failing []time.Duration
			for b.Loop() {
				// Kubelet's timers tick each second or two, and a pod that follows another would always meet them at the same phase.
				for phase := time.Duration(0); phase < 2*time.Second; phase += 300 * time.Millisecond {
					time.Sleep(phase)
					healthy = append(healthy, t.startAfterFailures("healthy-"+strconv.Itoa(len(healthy)), 0))
				}
				failing = append(failing, t.startAfterFailures("failing-"+strconv.Itoa(len(failing)), stageFailures))
			}
			reportMedian(b, "healthy-s", healthy)
			reportMedian(b, "failing-s", failing)
		})
		b.Run("away/"+side(broker), func(b *testing.B) {
			t := newTrial(b, "recover-away", broker, spec{NoRegistrar: broker})
			t.installPlain()
			if broker {
				t.helmUpgrade()
				t.awaitChart()
			}
			t.awaitDriver()
			var totals, delays []time.Duration
			for b.Loop() {
				total, delay := t.startDuringAbsence("app-" + strconv.Itoa(len(totals)))
				totals, delays = append(totals, total), append(delays, delay)
			}
			reportMedian(b, "total-s", totals)
			reportMedian(b, "after-return-s", delays)
		})
	}
}

func (t *trial) startAfterFailures(name string, failures int) time.Duration {
	before := t.answered(stage, codes.Unavailable)
	if failures > 0 {
		t.cue("[{fault: fail, method: NodeStageVolume, code: Unavailable, times: " + strconv.Itoa(failures) + "}]")
	}
	created := time.Now()
	t.create(app{Name: name, Claim: name})
	started := t.startOf(name)
	failed := t.answered(stage, codes.Unavailable) - before
	t.expect(failed == failures, "the stage failed %d times, not %d", failed, failures)
	return started.Sub(created)
}

// startDuringAbsence replaces the driver's pod with one that is slow to start, and creates a pod meanwhile.
func (t *trial) startDuringAbsence(name string) (total, afterReturn time.Duration) {
	pulled := filepath.Join(t.Backend.Dir(), "pulled")
	t.must(os.RemoveAll(pulled))
	t.Spec.Release, t.Spec.SlowStart = t.Spec.Release+1, true
	t.installPlain()
	t.await("only the new driver's pod is there, and starting", func() bool {
		pods := list[pod](t, "pods?labelSelector=app=node")
		return len(pods) == 1 && pods[0].container("pull").State.Running != nil
	})
	created := time.Now()
	t.create(app{Name: name})
	time.Sleep(time.Until(created.Add(absence)))
	t.expect(!t.driverListens() && !t.pod(name).ready(), "the driver was not away")
	t.must(os.WriteFile(pulled, nil, 0o600))
	returned := t.momentWhen("the driver listens", t.driverListens)
	started := t.startOf(name)
	t.awaitDriver()
	return started.Sub(created), started.Sub(returned)
}

func (t *trial) driverListens() bool {
	conn, err := new(net.Dialer).DialContext(t.Context(), "unix", filepath.Join("/var/lib/kubelet/plugins", t.Driver(), "csi.sock"))
	return err == nil && conn.Close() == nil
}

func (t *trial) startOf(name string) time.Time {
	return t.momentWhen(name+" runs", func() bool { return t.pod(name).container("app").State.Running != nil })
}

// momentWhen is await with a finer clock.
func (t *trial) momentWhen(what string, isTrue func() bool) time.Time {
	t.Helper()
	for deadline := time.Now().Add(patience); !isTrue(); time.Sleep(50 * time.Millisecond) {
		t.expect(time.Now().Before(deadline), "gave up waiting until %s", what)
	}
	return time.Now()
}

func reportMedian(b *testing.B, unit string, times []time.Duration) {
	b.Logf("%s: %v", unit, times)
	slices.Sort(times)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(times[len(times)/2].Seconds(), unit)
}
