// Package validate checks a configuration as serve would load it, and writes nothing.
package validate

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/load"
	"github.com/csiward/csiward/broker/internal/report"
	"github.com/csiward/csiward/broker/internal/source"
)

// Check reads the file or the flags, and loads each module with its settings.
func Check(ctx context.Context, in source.Inputs, log *slog.Logger) report.Validation {
	s, problems, notes := read(in)
	v := report.Validation{File: in.File, Notes: notes}
	var warnings config.Problems
	if s.Config != nil {
		loaded := load.NewPool("", log).Load(ctx, s.Config, load.Options{Off: true})
		defer loaded.Release()
		v.Drivers = len(loaded)
		for _, p := range loaded.All() {
			v.Policies++
			warnings = append(warnings, p.Warnings...)
			if p.Mode != config.Off {
				problems = append(problems, problemsOf(p.Broken())...)
				continue
			}
			for _, problem := range problemsOf(p.Broken()) {
				problem.Message += " (harmless while the mode is off)"
				warnings = append(warnings, problem)
			}
		}
	}
	v.Valid, v.Problems, v.Warnings = len(problems) == 0, findings(problems), findings(warnings)
	return v
}

// read lets a file that leaves its addresses to the flags be checked without
// them, by trying stand-ins.
func read(in source.Inputs) (source.Source, config.Problems, []string) {
	s, err := in.Read()
	problems, notes := problemsOf(err), []string{}
	for _, missing := range []struct {
		flag  string
		value *string
	}{{"--endpoint", &in.Flags.Endpoint}, {"--csi-address", &in.Flags.CSIAddress}} {
		if *missing.value != "" || len(problems) == 0 || in.File == "" && len(in.Flags.Policies) == 0 {
			continue
		}
		*missing.value = "/csiward-validate/" + missing.flag
		if with, err := in.Read(); len(problemsOf(err)) < len(problems) {
			s, problems = with, problemsOf(err)
			notes = append(notes, "an address is left to the command line; serve will need "+missing.flag)
		}
	}
	return s, problems, notes
}

func problemsOf(err error) config.Problems {
	if err == nil {
		return nil
	}
	if problems, ok := errors.AsType[config.Problems](err); ok {
		return problems
	}
	return config.Problems{{Message: err.Error()}}
}

func findings(problems config.Problems) []report.Finding {
	list := make([]report.Finding, len(problems))
	for i, p := range problems {
		list[i] = report.Finding{File: p.File, Line: p.Line, Key: p.Key, Message: p.Message, Text: p.String()}
	}
	slices.SortStableFunc(list, func(a, b report.Finding) int { return cmp.Compare(a.Line, b.Line) })
	return list
}
