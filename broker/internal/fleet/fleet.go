// Package fleet is kubectl csiward: it finds a cluster's brokers, runs a command
// in those that it concerns, and puts their answers together.
package fleet

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/csiward/csiward/broker/internal/fleet/kubectl"
	"github.com/csiward/csiward/broker/internal/ops/report"
)

// Fleet says which brokers to reach, and how. broker.Fleet describes the fields.
type Fleet struct {
	Context, Kubeconfig, As    string
	Namespace, BrokerNamespace string
	Nodes                      []string
	Driver                     string
	Parallel                   int
	Timeout                    time.Duration
	Progress                   func(done, total int)
}

func (f Fleet) kubectl() kubectl.Client {
	return kubectl.Client{Timeout: f.Timeout, Flags: slices.Concat(flag("context", f.Context), flag("kubeconfig", f.Kubeconfig), flag("as", f.As))}
}

// Names lists a resource's objects, or with "contexts" the kubeconfig's contexts, for shell completion.
func (f Fleet) Names(ctx context.Context, resource string) ([]string, error) {
	if resource == "contexts" {
		return f.kubectl().Contexts(ctx)
	}
	return f.kubectl().Names(ctx, resource, f.Namespace)
}

// inParallel calls do with each index below n, at most f.Parallel at a time.
func (f Fleet) inParallel(n int, do func(i int)) {
	var group errgroup.Group
	group.SetLimit(max(1, f.Parallel))
	for i := range n {
		group.Go(func() error {
			do(i)
			return nil
		})
	}
	_ = group.Wait()
}

// askAll returns the answers in the brokers' order, and those brokers that gave none.
func askAll[T any](f Fleet, brokers []*broker, ask func(*broker) (T, error)) ([]report.Answer[T], report.Reach) {
	results, errs := make([]T, len(brokers)), make([]error, len(brokers))
	var mu sync.Mutex
	done := 0
	progress := func(more int) {
		mu.Lock()
		defer mu.Unlock()
		if done += more; f.Progress != nil {
			f.Progress(done, len(brokers))
		}
	}
	progress(0)
	f.inParallel(len(brokers), func(i int) {
		results[i], errs[i] = ask(brokers[i])
		progress(1)
	})
	answers, reach := []report.Answer[T]{}, report.Reach{Asked: len(brokers), Unanswered: []report.Unanswered{}}
	for i, b := range brokers {
		if errs[i] != nil {
			reach.Unanswered = append(reach.Unanswered, report.Unanswered{Broker: b.Broker, Reason: errs[i].Error()})
		} else {
			answers = append(answers, report.Answer[T]{Broker: b.Broker, Report: results[i]})
		}
	}
	return answers, reach
}

var errCutOff = errors.New("its answer was cut off, or is not JSON")

// run has a broker carry out one command of csiward. The arguments start with its name.
func run[T any](ctx context.Context, f Fleet, b *broker, args ...string) (result T, err error) {
	if b.down != "" {
		return result, errors.New(b.down)
	}
	command := slices.Concat([]string{b.program, args[0], "--output=json"}, b.flags, args[1:])
	out, err := f.kubectl().Exec(ctx, b.Namespace, b.Pod, b.container, command...)
	// doctor prints its report and exits 1.
	if bytes.HasPrefix(out, []byte("{")) && json.Unmarshal(out, &result) == nil {
		return result, nil
	}
	switch {
	case err == nil:
		return result, errCutOff
	case strings.Contains(err.Error(), "unknown command"):
		return result, fmt.Errorf("its csiward is too old to have %s; upgrade its image", args[0])
	default:
		return result, err
	}
}

// read is run for a command that changes nothing. It tries twice, since a container
// runtime under load can lose the end of an exec's output.
func read[T any](ctx context.Context, f Fleet, b *broker, args ...string) (T, error) {
	result, err := run[T](ctx, f, b, args...)
	if errors.Is(err, errCutOff) {
		return run[T](ctx, f, b, args...)
	}
	return result, err
}

// Status asks every broker for its status.
func (f Fleet) Status(ctx context.Context) (r report.FleetStatus, err error) {
	brokers, err := f.chosen(ctx)
	if err != nil {
		return r, err
	}
	r.Brokers, r.Reach = askAll(f, brokers, func(b *broker) (report.Status, error) { return read[report.Status](ctx, f, b, "status") })
	r.Detailed = len(f.Nodes) > 0
	return r, nil
}
