//go:build promtool

package monitoring

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
)

type dashboard struct {
	Templating struct {
		List []struct{ Name, Type, Query, AllValue string }
	}
	Panels []panel
}

type panel struct {
	Title, Type string
	Targets     []struct{ Expr, LegendFormat string }
}

var (
	labelValues = regexp.MustCompile(`^label_values\((.+), (\w+)\)$`)
	legendLabel = regexp.MustCompile(`{{(\w+)}}`)
)

func readDashboard(t *testing.T) (d dashboard) {
	t.Helper()
	text := printed(t, "dashboard").Data["csiward.json"]
	must(t, json.Unmarshal([]byte(text), &d))
	queries := 0
	for _, p := range d.Panels {
		queries += len(p.Targets)
	}
	if queries == 0 || queries != strings.Count(text, `"expr"`) {
		t.Fatalf("the test finds %d queries; a collapsed row hides its own", queries)
	}
	return d
}

// choices returns two ways to fill the variables in: with "All", and with the first value that each offers.
func (d dashboard) choices(p *prometheus) []*strings.Replacer {
	p.t.Helper()
	all := []string{"$__rate_interval", "10m"}
	first := slices.Clone(all)
	for _, v := range d.Templating.List {
		if v.Type == "datasource" {
			continue
		}
		parts := labelValues.FindStringSubmatch(v.Query)
		if parts == nil {
			p.t.Fatalf("the test cannot run the query of the variable %s: %s", v.Name, v.Query)
		}
		offered := p.query(parts[1])
		if len(offered) == 0 || offered[0].labels[parts[2]] == "" {
			p.t.Fatalf("the variable %s offers nothing: %v", v.Name, offered)
		}
		all, first = append(all, "$"+v.Name, v.AllValue), append(first, "$"+v.Name, offered[0].labels[parts[2]])
	}
	return []*strings.Replacer{strings.NewReplacer(all...), strings.NewReplacer(first...)}
}

// check runs each query. It must give numbers, with the labels that its legend shows.
func (d dashboard) check(p *prometheus, variables *strings.Replacer) error {
	var problems []error
	for _, panel := range d.Panels {
		for _, target := range panel.Targets {
			expr := variables.Replace(target.Expr)
			samples := p.query(expr)
			if !slices.ContainsFunc(samples, func(s sample) bool { return s.value >= 0 }) {
				problems = append(problems, fmt.Errorf("%s has no data: %s gives %v", panel.Title, expr, samples))
			}
			for _, label := range legendLabel.FindAllStringSubmatch(target.LegendFormat, -1) {
				if slices.ContainsFunc(samples, func(s sample) bool { return s.labels[label[1]] == "" }) {
					problems = append(problems, fmt.Errorf("%s lacks the label %s: %v", panel.Title, label[1], samples))
				}
			}
		}
	}
	return errors.Join(problems...)
}

// expectStats waits until the large figures at the top are these, and all others are 0.
func (d dashboard) expectStats(p *prometheus, variables *strings.Replacer, want map[string]float64) {
	p.t.Helper()
	p.eventually("the dashboard's figures", func() error {
		var problems []error
		for _, panel := range d.Panels {
			if panel.Type != "stat" {
				continue
			}
			if got := p.query(variables.Replace(panel.Targets[0].Expr)); len(got) != 1 || got[0].value != want[panel.Title] {
				problems = append(problems, fmt.Errorf("%s shows %v, want %v", panel.Title, got, want[panel.Title]))
			}
		}
		return errors.Join(problems...)
	})
}
