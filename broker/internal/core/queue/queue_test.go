package queue

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"
)

func (q *Queues) laneCount() int {
	synctest.Wait()
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.lanes)
}

func enter(t *testing.T, q *Queues, needs ...Need) (leave func(), waited time.Duration) {
	t.Helper()
	began := time.Now()
	leave, err := q.Enter(t.Context(), needs, 0)
	if err != nil {
		t.Fatal(err)
	}
	return leave, time.Since(began)
}

func TestALaneEndsWithItsPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var q Queues
		for i := range 1000 {
			q.Pause(Key{Name: fmt.Sprint(i)}, time.Duration(i)*time.Millisecond)
		}
		q.Pause(Key{Name: "1"}, time.Minute)
		if time.Sleep(time.Second); q.laneCount() != 1 {
			t.Errorf("%d lanes are kept for one pause", q.laneCount())
		}
		leave, waited := enter(t, &q, Need{Key: Key{Name: "1"}, PerSecond: 1})
		if leave(); waited != 59*time.Second {
			t.Errorf("the pause that was prolonged held a call for %s", waited)
		}
		if time.Sleep(time.Second); q.laneCount() != 0 {
			t.Errorf("%d lanes are kept for nothing", q.laneCount())
		}
	})
}

func TestASlotIsGivenUpAtItsLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var q Queues
		turn := Need{Key: Key{Name: "turn"}, Concurrency: 1, Slot: 30 * time.Second}
		lasting := Need{Key: Key{Name: "lasting"}, Concurrency: 1}
		leaveFirst, _ := enter(t, &q, turn, lasting)
		leaveSecond, waited := enter(t, &q, turn)
		if waited != turn.Slot {
			t.Errorf("the second waited for %s", waited)
		}
		time.AfterFunc(10*time.Second, leaveFirst)
		leaveThird, waited := enter(t, &q, lasting)
		if waited != 10*time.Second {
			t.Errorf("a slot without a limit came free after %s", waited)
		}
		leaveLast, waited := enter(t, &q, turn)
		if waited != 20*time.Second {
			t.Errorf("the end of the first freed the second's slot after %s", waited)
		}
		leaveSecond()
		leaveThird()
		if leaveLast(); q.laneCount() != 0 {
			t.Errorf("%d lanes are kept for nothing", q.laneCount())
		}
	})
}
