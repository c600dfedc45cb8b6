package report

import (
	"cmp"
	"slices"
)

// FleetDiagnosis is what doctor found on many brokers.
type FleetDiagnosis struct {
	Reach
	// Healthy counts the brokers that answered, and found nothing.
	Healthy      int `json:"healthy"`
	MountsProbed int `json:"mountsProbed"`
	// Findings are worst first.
	Findings []FindingGroup `json:"findings"`
}

// FindingGroup is the like findings of one or more brokers.
type FindingGroup struct {
	Kind     Kind              `json:"kind"`
	Key      string            `json:"key"`
	Severity Severity          `json:"severity"`
	Driver   string            `json:"driver,omitempty"`
	Summary  string            `json:"summary"`
	Brokers  []Answer[Finding] `json:"brokers"`
}

// SumUp groups the brokers' findings by their keys.
func SumUp(answers []Answer[Diagnosis], reach Reach) FleetDiagnosis {
	d := FleetDiagnosis{Reach: reach, Findings: []FindingGroup{}}
	indexOf := map[string]int{}
	for _, a := range answers {
		if d.MountsProbed += a.Report.MountsProbed; len(a.Report.Findings) == 0 {
			d.Healthy++
		}
		for _, f := range a.Report.Findings {
			i, known := indexOf[f.Key]
			if !known {
				i, indexOf[f.Key] = len(d.Findings), len(d.Findings)
				d.Findings = append(d.Findings, FindingGroup{Kind: f.Kind, Key: f.Key, Severity: f.Severity, Driver: f.Driver, Summary: f.Summary})
			}
			d.Findings[i].Brokers = append(d.Findings[i].Brokers, Answer[Finding]{a.Broker, f})
		}
	}
	for _, g := range d.Findings {
		slices.SortStableFunc(g.Brokers, func(a, b Answer[Finding]) int { return CompareFindings(a.Report, b.Report) })
	}
	slices.SortFunc(d.Findings, func(a, b FindingGroup) int {
		return cmp.Or(
			CompareFindings(Finding{Kind: a.Kind, Severity: a.Severity}, Finding{Kind: b.Kind, Severity: b.Severity}),
			cmp.Compare(len(b.Brokers), len(a.Brokers)), cmp.Compare(a.Key, b.Key))
	})
	return d
}

// OK reports whether every broker answered, and none found anything.
func (d FleetDiagnosis) OK() bool { return d.Healthy == d.Asked }

// Text renders the diagnosis for a terminal.
func (d FleetDiagnosis) Text() string {
	var p page
	switch sick := d.Asked - d.Healthy - len(d.Unanswered); {
	case d.OK():
		p.line("Nothing is wrong: %s answered, %s probed.", count(d.Asked, "broker"), count(d.MountsProbed, "mount"))
	case sick > 0:
		p.line("%s on %d of %s, the worst first.", count(len(d.Findings), "finding"), sick, count(d.Asked, "broker"))
	case d.Healthy > 0:
		p.line("Nothing is wrong on the %s that answered.", count(d.Healthy, "broker"))
	}
	for _, g := range d.Findings[:min(len(d.Findings), shownFindings)] {
		p.gap()
		g.print(&p)
	}
	if more := len(d.Findings) - shownFindings; more > 0 {
		p.gap()
		p.line("And %s; -o json has them.", count(more, "more finding"))
	}
	d.print(&p)
	return p.String()
}

// print shows the evidence of the broker that has it worst.
func (g FindingGroup) print(p *page) {
	worst := g.Brokers[0]
	f := worst.Report
	f.Evidence = append([]string{"On " + count(len(g.Brokers), "broker") + ": " + places(g.Brokers) + ". From " + worst.Namespace + "/" + worst.Pod + ":"}, f.Evidence...)
	f.print(p)
}
