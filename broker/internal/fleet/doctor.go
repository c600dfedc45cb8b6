package fleet

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/csiward/csiward/broker/internal/kube/object"
	"github.com/csiward/csiward/broker/internal/ops/report"
	"github.com/csiward/csiward/internal/page"
	"github.com/csiward/csiward/internal/printable"
	"github.com/csiward/csiward/internal/slice"
)

// Doctor has every broker look for what is wrong, and groups like findings.
func (f Fleet) Doctor(ctx context.Context) (Diagnosis, error) {
	brokers, err := f.chosen(ctx)
	if err != nil {
		return Diagnosis{}, err
	}
	return sumUp(askAll(f, brokers, func(b *Broker) (report.Diagnosis, error) {
		d, err := read[report.Diagnosis](ctx, f, b, "doctor")
		for _, finding := range d.Findings {
			for i, command := range finding.Commands {
				finding.Commands[i] = f.fromOutside(b, command)
			}
		}
		if finding, found := b.passingCallers(f.kubectlLine(b)); found {
			d.Findings = append(d.Findings, finding)
		}
		return d, err
	})), nil
}

// kubectlLine starts a command for pasting, which must reach the same cluster.
func (f Fleet) kubectlLine(b *Broker) string {
	return "kubectl " + shellWords(append(f.clusterFlags(), "-n", b.Namespace))
}

func shellWords(words []string) string {
	return strings.Join(slice.Map(words, func(word string) string {
		if flag, value, joined := strings.Cut(word, "="); joined && strings.HasPrefix(flag, "--") {
			return printable.Shell(flag) + "=" + printable.Shell(value)
		}
		return printable.Shell(word)
	}), " ")
}

// fromOutside turns a command that a broker suggests for its own container into one that the user can paste.
func (f Fleet) fromOutside(b *Broker, command string) string {
	rest, own := strings.CutPrefix(command, programName+" ")
	if verb, _, _ := strings.Cut(rest, " "); own && slices.Contains([]string{"status", "explain", "doctor", "bypass", "release"}, verb) {
		return f.kubectlLine(b) + " " + shellWords(append([]string{"exec", b.Pod, "-c", b.container, "--", b.program, verb}, b.flags...)) + rest[len(verb):]
	}
	if rest, found := strings.CutPrefix(command, "kubectl "); found {
		return f.kubectlLine(b) + " " + rest
	}
	return command
}

// passingCallers reads from the pod's spec what a broker can only infer, and that only once a call is overdue:
// that callers which inject pointed at it have been pointed back at the driver.
func (b *Broker) passingCallers(kubectlLine string) (f report.Finding, found bool) {
	w := b.workload
	for _, c := range slices.Concat(b.pod.Spec.InitContainers, b.pod.Spec.Containers) {
		if slices.Contains(w.injected.Callers, c.Name) && w.injected.passedBy(c) {
			f.Evidence = append(f.Evidence, fmt.Sprintf("container %s names the driver's socket %s, not %s", c.Name, w.injected.Socket, w.injected.Front))
		}
	}
	f.Kind, f.Severity, f.Key = report.PastBroker, report.PastBroker.Severity(), fmt.Sprintf("%s/%s/%s", report.PastBroker, b.Namespace, b.Workload)
	f.Summary = fmt.Sprintf("The callers in %s of %s are pointed at the driver, and pass the broker by.", b.Workload, b.Namespace)
	f.Next = "The driver's own manifest was probably applied again. Inject once more, which restarts the driver's pods."
	f.Commands = []string{fmt.Sprintf("%s get %s -o yaml | csiward inject | %[1]s replace -f -", kubectlLine, printable.Shell(b.Workload))}
	return f, len(f.Evidence) > 0
}

func (in injection) passedBy(c object.Container) bool {
	texts := words(c)
	for _, variable := range c.Env {
		texts = append(texts, variable.Value)
	}
	return !strings.Contains(strings.Join(texts, " "), in.Front) || strings.HasSuffix(flagValue(c, "kubelet-registration-path"), "/"+in.Socket)
}

// Diagnosis is what doctor found on many brokers.
type Diagnosis struct {
	Reach
	// Healthy counts the brokers that answered, and found nothing.
	Healthy      int `json:"healthy"`
	MountsProbed int `json:"mountsProbed"`
	// Findings are worst first.
	Findings []FindingGroup `json:"findings"`
}

// FindingGroup is the like findings of one or more brokers.
type FindingGroup struct {
	Kind     report.Kind              `json:"kind"`
	Key      string                   `json:"key"`
	Severity report.Severity          `json:"severity"`
	Driver   string                   `json:"driver,omitempty"`
	Summary  string                   `json:"summary"`
	Brokers  []Answer[report.Finding] `json:"brokers"`
}

// sumUp groups the brokers' findings by their keys.
func sumUp(answers []Answer[report.Diagnosis], reach Reach) Diagnosis {
	d := Diagnosis{Reach: reach, Findings: []FindingGroup{}}
	byKey := map[string][]Answer[report.Finding]{}
	for _, a := range answers {
		if d.MountsProbed += a.Report.MountsProbed; a.Report.OK() {
			d.Healthy++
		}
		for _, f := range a.Report.Findings {
			byKey[f.Key] = append(byKey[f.Key], Answer[report.Finding]{a.Broker, f})
		}
	}
	for _, like := range byKey {
		f := like[0].Report
		slices.SortStableFunc(like, func(a, b Answer[report.Finding]) int { return report.CompareFindings(a.Report, b.Report) })
		d.Findings = append(d.Findings, FindingGroup{Kind: f.Kind, Key: f.Key, Severity: f.Severity, Driver: f.Driver, Summary: f.Summary, Brokers: like})
	}
	slices.SortFunc(d.Findings, func(a, b FindingGroup) int {
		return cmp.Or(
			report.CompareFindings(report.Finding{Kind: a.Kind, Severity: a.Severity}, report.Finding{Kind: b.Kind, Severity: b.Severity}),
			cmp.Compare(len(b.Brokers), len(a.Brokers)), cmp.Compare(a.Key, b.Key))
	})
	return d
}

// OK reports whether every broker answered, and none found anything.
func (d Diagnosis) OK() bool { return d.Healthy == d.Asked }

// Text renders the diagnosis for a terminal.
func (d Diagnosis) Text() string {
	var p page.Page
	switch sick := d.Asked - d.Healthy - len(d.Unanswered); {
	case d.OK():
		p.Line("Nothing is wrong: %s answered, %s probed.", page.Count(d.Asked, "broker"), page.Count(d.MountsProbed, "mount"))
	case sick > 0:
		p.Line("%s on %d of %s, the worst first.", page.Count(len(d.Findings), "finding"), sick, page.Count(d.Asked, "broker"))
	case d.Healthy > 0:
		p.Line("Nothing is wrong on the %s that answered.", page.Count(d.Healthy, "broker"))
	}
	report.PrintFindings(&p, slice.Map(d.Findings, FindingGroup.worst))
	d.print(&p)
	return p.String()
}

// worst returns the finding of the broker that has it worst.
func (g FindingGroup) worst() report.Finding {
	worst := g.Brokers[0]
	f := worst.Report
	f.Evidence = append([]string{"On " + page.Count(len(g.Brokers), "broker") + ": " + places(g.Brokers) + ". From " + worst.Namespace + "/" + worst.Pod + ":"}, f.Evidence...)
	return f
}
