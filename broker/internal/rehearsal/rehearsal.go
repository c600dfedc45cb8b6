// Package rehearsal runs a policy's cases through the real runtime and the real
// core with its guards. Only the driver, the mount table, the cluster and the
// clock are scripted.
package rehearsal

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"time"

	"github.com/csiward/csiward/broker/internal/cases"
	"github.com/csiward/csiward/broker/internal/catalog"
	"github.com/csiward/csiward/broker/internal/chain"
	"github.com/csiward/csiward/broker/internal/journal"
	"github.com/csiward/csiward/broker/internal/operation"
	"github.com/csiward/csiward/broker/internal/yamldoc"
	"github.com/csiward/csiward/plugins"
	"github.com/csiward/csiward/plugins/policy"
)

// Run runs the file's cases, or those whose names match only. Its error is for
// a file or a module that cannot be read, never for a case that fails.
func Run(ctx context.Context, module, file string, only *regexp.Regexp) (Results, error) {
	source, err := catalog.Find(module)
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
	results := Results{Module: source.Name, Runtime: source.Runtime, File: file, Cases: make([]Result, len(all))}
	for _, group := range byLoad(all) {
		if err := runGroup(ctx, source, all, group, results.Cases); err != nil {
			return Results{}, err
		}
	}
	results.count()
	return results, nil
}

// byLoad returns the indexes of the cases that can share a loaded module.
func byLoad(all []*cases.Case) [][]int {
	var groups [][]int
	groupOf := map[cases.Load]int{}
	for i, c := range all {
		if _, known := groupOf[c.Load]; !known {
			groupOf[c.Load], groups = len(groups), append(groups, nil)
		}
		groups[groupOf[c.Load]] = append(groups[groupOf[c.Load]], i)
	}
	return groups
}

func runGroup(ctx context.Context, source catalog.Source, all []*cases.Case, group []int, results []Result) error {
	for len(group) > 0 {
		load, told := all[group[0]].Load, &story{}
		module, err := source.Open(ctx, plugins.Options{
			Config:  &policy.Config{SettingsJson: load.SettingsJSON, SeesMounts: load.SeesMounts},
			Timeout: load.Timeout, Log: slog.New(logLines{told}),
		})
		if err != nil {
			return err
		}
		// A module that broke is loaded again, or the next case would meet its back-off.
		for broke := false; len(group) > 0 && !broke && ctx.Err() == nil; group = group[1:] {
			c := all[group[0]]
			got := runCase(ctx, c, module, source.Runtime == catalog.Builtin, told)
			results[group[0]], broke = judge(c, got), len(got.broken()) > 0
		}
		if err := cmp.Or(module.Close(), ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

// scene is the world of one case.
type scene struct {
	*cases.Case
	// began is the real time from which the case's ages count.
	began  time.Time
	core   *operation.Core
	driver *driver
	table  *table
	policy *scripted
	story  *story
}

func runCase(ctx context.Context, c *cases.Case, module plugins.Module, builtin bool, told *story) outcome {
	s := &scene{Case: c, began: time.Now(), table: newTable(), story: told}
	s.driver, s.policy = newDriver(c, s.table), &scripted{Module: module, scene: s}
	p := chain.Policy{Name: cmp.Or(module.Manifest().GetName(), "module"), Module: s.policy, Grants: c.Grants}
	if builtin {
		p.Grants = slices.Concat(c.Grants, module.Manifest().GetGrants())
	}
	if problems := chain.Check(p, c.SeesMounts); len(problems) > 0 || c.Method == nil {
		return outcome{invalid: locate(c, problems), story: told.take()}
	}
	records := journal.New(journal.Discard{}, nil, "boot", slog.New(slog.DiscardHandler))
	defer records.Close()
	config := operation.Config{Instances: s.driver, Book: records.Book("driver"), Mounts: s.table, Observer: s, Cluster: cluster{s}, Sleep: s.sleep}
	if c.Facts.FormerNode != nil {
		config.VolumeAttachments = cluster{s}
	}
	s.core = operation.New(config)
	defer s.core.Drain(ctx)
	s.core.Use(operation.Setup{Chain: chain.New([]chain.Policy{p}, nil), SeesMounts: c.SeesMounts})
	if problem := s.arrange(ctx); problem != "" {
		return outcome{impossible: c.Locate([]string{"facts", "history"}, problem).String(), story: told.take()}
	}
	return s.play(ctx)
}

func locate(c *cases.Case, problems []chain.Problem) []yamldoc.Problem {
	located := make([]yamldoc.Problem, len(problems))
	for i, p := range problems {
		if p.Word != "" || len(p.Valid) > 0 {
			p.Message = yamldoc.Unknown(p.Message, p.Word, p.Valid)
		}
		located[i] = c.Locate(p.Path, p.Message)
	}
	return located
}

// play makes the case's own call.
func (s *scene) play(ctx context.Context) outcome {
	s.driver.answers, s.driver.got, s.policy.awake = slices.Clone(s.Answers), nil, true
	if s.Deadline > 0 {
		ctx = caller{ctx, s}
	}
	result := s.core.Unary(ctx, s.Method, encode(s.Request))
	s.tellEnd(result)
	return outcome{requests: s.driver.got, result: result, steps: s.policy.steps, asked: s.policy.asked, story: s.story.take()}
}

// cluster is what the broker has read from Kubernetes.
type cluster struct{ scene *scene }

func (c cluster) PersistentVolume(string) *policy.PersistentVolume {
	return c.scene.Facts.PersistentVolume
}

// Attachments are the former node's, which are being deleted, and the others on record.
func (c cluster) Attachments(volumeID string) (entries []*policy.Attachment, known bool) {
	former := c.scene.Facts.FormerNode
	for _, id := range former.NodeIds {
		entries = append(entries, &policy.Attachment{VolumeId: volumeID, NodeId: id, NodeName: former.Name, Deleting: true})
	}
	for _, r := range c.scene.core.Book.Volume(volumeID) {
		if !slices.Contains(former.NodeIds, r.Place) {
			entries = append(entries, &policy.Attachment{VolumeId: r.Volume, NodeId: r.Place})
		}
	}
	return entries, true
}

func (c cluster) FormerNode(string, string) (*policy.FormerNode, time.Time) {
	return c.scene.Facts.FormerNode, c.scene.began
}
