package fleet

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/csiward/csiward/broker/internal/fleet/kubectl"
	"github.com/csiward/csiward/broker/internal/ops/report"
	"github.com/csiward/csiward/internal/printable"
)

// Doctor has every broker look for what is wrong, and groups like findings.
func (f Fleet) Doctor(ctx context.Context) (report.FleetDiagnosis, error) {
	brokers, err := f.chosen(ctx)
	if err != nil {
		return report.FleetDiagnosis{}, err
	}
	return report.SumUp(askAll(f, brokers, func(b *broker) (report.Diagnosis, error) {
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
func (f Fleet) kubectlLine(b *broker) string {
	return "kubectl " + shellWords(append(f.kubectl().Flags, "-n", b.Namespace))
}

func shellWords(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		if flag, value, joined := strings.Cut(word, "="); joined && strings.HasPrefix(flag, "--") {
			quoted[i] = printable.Shell(flag) + "=" + printable.Shell(value)
		} else {
			quoted[i] = printable.Shell(word)
		}
	}
	return strings.Join(quoted, " ")
}

// fromOutside turns a command that a broker suggests for its own container into one that the user can paste.
func (f Fleet) fromOutside(b *broker, command string) string {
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
func (b *broker) passingCallers(kubectlLine string) (f report.Finding, found bool) {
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

func (in injection) passedBy(c kubectl.Container) bool {
	texts := words(c)
	for _, variable := range c.Env {
		texts = append(texts, variable.Value)
	}
	return !strings.Contains(strings.Join(texts, " "), in.Front) || strings.HasSuffix(flagValue(c, "kubelet-registration-path"), "/"+in.Socket)
}
