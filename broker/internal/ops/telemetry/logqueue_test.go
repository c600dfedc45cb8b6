package telemetry

import (
	"bytes"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	dto "github.com/prometheus/client_model/go"
)

// pipe is a log whose writes block until read is closed.
type pipe struct {
	read chan struct{}
	text bytes.Buffer
}

func (p *pipe) Write(line []byte) (int, error) {
	<-p.read
	return p.text.Write(line)
}

func TestG11AnUnreadLogDropsLinesAndCountsThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const lines = 5000
		out := &pipe{read: make(chan struct{})}
		queue, began := New(nil).QueueLog(slog.New(slog.NewTextHandler(out, nil))), time.Now()
		log := queue.Logger().With("driver", "d")
		for i := range lines {
			log.Info("call", "number", i)
		}
		queue.Flush()
		if took := time.Since(began); took != lineWait+flushWait {
			t.Errorf("logging and shutdown took %s", took)
		}
		close(out.read)
		synctest.Wait()
		var counted dto.Metric
		if err := queue.dropped.Write(&counted); err != nil {
			t.Fatal(err)
		}
		text, dropped := out.text.String(), uint64(counted.GetCounter().GetValue())
		kept := uint64(strings.Count(text, "msg=call driver=d"))
		if dropped == 0 || kept+dropped != lines || !strings.HasSuffix(text, fmt.Sprintf("lines=%d\n", dropped)) {
			t.Errorf("%d lines were kept and %d counted as dropped; the log ends in %q", kept, dropped, text[len(text)-100:])
		}

		time.Sleep(slowFor)
		if log.Info("again"); !strings.Contains(out.text.String(), "again") {
			t.Error("a line for a log that is read was not written at once")
		}
	})
}
