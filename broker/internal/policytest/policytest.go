// Package policytest runs cases through the real runtimes and the real
// core with its guards. Only the driver, the mount table, the cluster and the
// clock are scripted.
package policytest

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"time"

	"github.com/csiward/csiward/broker/internal/config/yamldoc"
	"github.com/csiward/csiward/broker/internal/core/chain"
	"github.com/csiward/csiward/broker/internal/core/operation"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/policytest/cases"
	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/plugins/policy"
)

// Run runs the file's cases, or those whose names match only, on a module or a
// config. Its error is for something that cannot be read, never for a case that fails.
func Run(ctx context.Context, moduleOrConfig, file string, only *regexp.Regexp) (Results, error) {
	tested, err := findSubject(ctx, moduleOrConfig)
	if err != nil {
		return Results{}, err
	}
	all, err := cases.Read(file)
	if err != nil {
		return Results{}, err
	}
	if only != nil {
		if all = slices.DeleteFunc(all, func(c *cases.Case) bool { return !only.MatchString(c.Name) }); len(all) == 0 {
			return Results{}, fmt.Errorf("no case in %s has a name that matches %s; check the pattern", file, yamldoc.Quote(only.String()))
		}
	}
	results := Results{Module: tested.Name, Runtime: tested.Runtime, File: file}
	for _, c := range all {
		log := &transcript{}
		l, err := tested.load(ctx, c, slog.New(log))
		if err != nil {
			return Results{}, err
		}
		results.Cases = append(results.Cases, runCase(ctx, c, l, log))
		if err := cmp.Or(l.close(), ctx.Err()); err != nil {
			return Results{}, err
		}
	}
	results.count()
	return results, nil
}

// caseRun is one case with its core and its scripted driver, mounts and clock.
type caseRun struct {
	// Case is the call that is being made.
	*cases.Case
	loaded
	// began is the real time from which the call's ages count.
	began time.Time
	// start is when the call began on the case's own clock, and elapsed how far that has gone since.
	start      time.Time
	elapsed    time.Duration
	core       *operation.Core
	journal    *journal.Journal
	driver     *driver
	mountTable *mountTable
	transcript *transcript

	// enabled is set during the call itself, and not while its facts are arranged.
	enabled bool
	// got is what has come of the call so far.
	got outcome
	// shown has the latest that the call has stated of the facts that the policies get as they are.
	shown policy.Facts
	// leave ends the caller's context.
	leave context.CancelFunc
}

func runCase(ctx context.Context, c *cases.Case, l loaded, log *transcript) Result {
	if len(l.problems) > 0 || c.Method == nil {
		failures := check(c, outcome{invalid: l.problems})
		return Result{Name: c.Name, Line: c.Line, Passed: len(failures) == 0, Failures: failures, Transcript: log.take()}
	}
	s := newCaseRun(c, l, log)
	defer s.end(ctx)
	return s.runCalls(ctx)
}

func newCaseRun(c *cases.Case, l loaded, log *transcript) *caseRun {
	s := &caseRun{Case: c, loaded: l, began: time.Now(), mountTable: newMountTable(), transcript: log}
	s.start, s.driver = cmp.Or(c.Facts.Now, s.began), newDriver(s)
	s.journal = journal.New(journal.Discard{}, nil, "boot", slog.New(slog.DiscardHandler))
	config := operation.Config{
		Instances: s.driver, Book: s.journal.Book("driver"), Mounts: s.mountTable, Observer: s, Cluster: cluster{s}, Disks: statedDisks{s}, Clock: s,
	}
	if slices.ContainsFunc(c.Calls(), func(call *cases.Case) bool { return call.Facts.FormerNode != nil }) {
		config.VolumeAttachments = cluster{s}
	}
	s.core = operation.New(config)
	scripted := slices.Clone(l.policies)
	for i, p := range scripted {
		scripted[i].Module = s.script(p.Module)
		scripted[i].OutlastsBypass = func(m *method.Method, _ string) bool { return m.Delete && !slices.Contains(s.Bypassed, p.Name) }
	}
	bypassed := func(name, _ string) bool { return s.enabled && (s.BypassAll || slices.Contains(s.Bypassed, name)) }
	s.core.Use(operation.Setup{Chain: chain.New(scripted, bypassed), SeesMounts: l.seesMounts})
	return s
}

func (s *caseRun) end(ctx context.Context) {
	s.core.Drain(ctx)
	_ = s.journal.Close() // it has no disk
}

// makeCall makes the call itself.
func (s *caseRun) makeCall(ctx context.Context) outcome {
	s.driver.answers, s.got = slices.Clone(s.Answers), outcome{}
	s.enabled, s.shown = true, s.Facts.Shown
	defer func() { s.enabled = false }()
	ctx, s.leave = context.WithCancel(ctx)
	defer s.leave()
	if s.Deadline > 0 {
		ctx = caller{ctx, s}
	}
	result := s.core.Unary(ctx, s.Method, encode(s.Request))
	s.logEnd(result)
	s.watch(ctx)
	s.got.result, s.got.notes = result, s.notesNow()
	return s.got
}
