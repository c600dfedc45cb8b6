package serve

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/modules"
	"github.com/csiward/csiward/broker/internal/ops/report"
)

// Validate reads the file or the flags, and loads each module with its settings.
func Validate(ctx context.Context, in Inputs, log *slog.Logger) report.Validation {
	s, problems, notes := readWithoutAddresses(in)
	v := report.Validation{File: in.File, Notes: notes}
	var warnings config.Problems
	if s.Config != nil {
		warnings = s.Config.Warnings
		loaded := modules.NewPool("", log).Load(ctx, s.Config, modules.Options{Off: true})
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
		warnings = append(warnings, validateProfiles(ctx, loaded, &v)...)
	}
	v.Valid, v.Problems, v.Warnings = len(problems) == 0, byLine(problems), byLine(warnings)
	return v
}

// readWithoutAddresses lets a file that leaves its addresses to the flags be checked without
// them, by trying stand-ins.
func readWithoutAddresses(in Inputs) (Source, config.Problems, []string) {
	s, err := in.Read()
	problems, notes := problemsOf(err), []string{}
	for _, missing := range []struct {
		flag  string
		value *string
	}{{"--endpoint", &in.Flags.Endpoint}, {"--csi-address", &in.Flags.CSIAddress}} {
		if *missing.value != "" || len(problems) == 0 || in.File == "" && len(in.Flags.Policies) == 0 && in.Flags.Profile == "" {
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

func byLine(problems config.Problems) []report.ConfigProblem {
	list := make([]report.ConfigProblem, len(problems))
	for i, p := range problems {
		list[i] = report.ConfigProblem{File: p.File, Line: p.Line, Column: p.Column, Key: p.Key, Message: p.Message, Text: p.String()}
	}
	// Files stay in the order in which they were read.
	rank := func(file string) int {
		return slices.IndexFunc(problems, func(p config.Problem) bool { return p.File == file })
	}
	slices.SortStableFunc(list, func(a, b report.ConfigProblem) int {
		return cmp.Or(cmp.Compare(rank(a.File), rank(b.File)), cmp.Compare(a.Line, b.Line))
	})
	return list
}
