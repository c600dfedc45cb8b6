package broker

import (
	"context"
	"encoding/json"
	"errors"
	"io"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/ops/admin"
	"github.com/csiward/csiward/broker/internal/state/bypass"
	"github.com/csiward/csiward/broker/internal/state/statedir"
	"github.com/csiward/csiward/internal/printable"
)

// Report is an answer for an operator. Both of its forms are safe to print on
// a terminal, whatever callers, drivers and modules have said.
type Report struct {
	content interface{ Text() string }
}

// WriteText writes the report for people.
func (r Report) WriteText(w io.Writer) error {
	_, err := io.WriteString(w, r.content.Text())
	return err
}

// WriteJSON writes the report for programs. Its keys are only ever added to.
func (r Report) WriteJSON(w io.Writer) error {
	encoder := json.NewEncoder(printable.JSON(w))
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(r.content)
}

// Admin reaches the broker of a state directory.
type Admin struct {
	// StateDir defaults to that of serve.
	StateDir string
}

// Status reports the config, drivers, instances, policies and running calls.
func (a Admin) Status(ctx context.Context) (Report, error) {
	status, err := admin.Status(ctx, a.dir())
	return Report{status}, forTerminal(err)
}

// Explain reports the calls and records of a volume or snapshot ID, a pod UID, a Nomad
// allocation's ID or a path, or of a PV's name if the broker watches PVs.
func (a Admin) Explain(ctx context.Context, query string) (Report, error) {
	explanation, err := admin.Explain(ctx, a.dir(), query)
	return Report{explanation}, forTerminal(err)
}

// Bypass stops a policy acting on a volume, or lets it act again. An empty
// policy or volume ID stands for all. It works with no broker running.
func (a Admin) Bypass(ctx context.Context, on bool, policy, volumeID string) (Report, error) {
	result, err := admin.Bypass(ctx, a.dir(), bypass.Change{On: on, Scope: bypass.Scope{Policy: policy, Volume: volumeID}})
	return Report{result}, forTerminal(err)
}

func (a Admin) dir() statedir.Dir {
	if a.StateDir == "" {
		return statedir.At(config.StateDirOf(nil, config.Flags{}))
	}
	return statedir.At(a.StateDir)
}

func forTerminal(err error) error {
	if err == nil {
		return nil
	}
	return errors.New(printable.Line(err.Error()))
}
