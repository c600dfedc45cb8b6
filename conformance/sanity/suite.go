package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/kubernetes-csi/csi-test/v5/pkg/sanity"
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/ginkgo/v2/types"

	"github.com/csiward/csiward/conformance/internal/harness"
)

// suiteRole runs csi-sanity in a process of its own, since Ginkgo runs once in a process.
const suiteRole = "suite"

type suiteOptions struct {
	Socket, MountDir, ResultFile                               string
	Secrets, Parameters, MutableParameters, SnapshotParameters string
	VolumeSize                                                 int64
	Block                                                      bool
}

// spec is how one of csi-sanity's specs ended.
type spec struct {
	State   string // passed, failed, skipped or pending
	Message string
}

// results are keyed by the spec's full text and its place, since the text alone need not be unique.
type results map[string]spec

// runSuite runs csi-sanity against the socket, with its mounts in a new directory below opts.MountDir.
func runSuite(ctx context.Context, rig *harness.Rig, programs harness.Programs, opts suiteOptions) (results, error) {
	dir, err := os.MkdirTemp(opts.MountDir, "csiward-sanity-")
	if err != nil {
		return nil, err
	}
	// Not RemoveAll: a mount that the driver leaked here may hold data.
	defer os.Remove(dir)
	if opts.MountDir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	opts.ResultFile = rig.Path(filepath.Base(dir) + ".json")
	encoded, err := json.Marshal(opts)
	if err != nil {
		return nil, err
	}
	process, err := rig.Start("csi-sanity", programs.Role(suiteRole, string(encoded)), harness.NodeNamespace)
	if err != nil {
		return nil, err
	}
	if err := process.Wait(ctx); err != nil {
		// Told to stop, Ginkgo still runs the current spec's clean-up, which deletes its volumes.
		if !process.Exited() {
			return nil, errors.Join(err, process.Stop(context.WithoutCancel(ctx)))
		}
		return nil, fmt.Errorf("%w\n%s", err, process.Output())
	}
	text, err := os.ReadFile(opts.ResultFile)
	if err != nil {
		return nil, err
	}
	var found results
	err = json.Unmarshal(text, &found)
	return found, err
}

func playSuite(_ context.Context, args []string) error {
	var opts suiteOptions
	if len(args) != 1 || json.Unmarshal([]byte(args[0]), &opts) != nil {
		return errors.New("the suite needs its options as one JSON argument")
	}
	config := sanity.NewTestConfig()
	config.Address = "unix://" + opts.Socket
	config.TargetPath, config.StagingPath = filepath.Join(opts.MountDir, "pod"), filepath.Join(opts.MountDir, "staging")
	config.SecretsFile, config.TestVolumeSize = opts.Secrets, opts.VolumeSize
	config.TestVolumeParametersFile = opts.Parameters
	config.TestVolumeMutableParametersFile = opts.MutableParameters
	config.TestSnapshotParametersFile = opts.SnapshotParameters
	if opts.Block {
		config.TestVolumeAccessType = "block"
	}
	found := results{}
	ginkgo.ReportAfterSuite("comparison", func(report ginkgo.Report) {
		for _, s := range report.SpecReports.WithLeafNodeType(types.NodeTypeIt) {
			name := fmt.Sprintf("%s (%s:%d)", s.FullText(), filepath.Base(s.FileName()), s.LineNumber())
			result := spec{State: s.State.String(), Message: s.Failure.Message}
			if s.Failed() {
				result.State = "failed" // also one that panicked
			}
			found[name] = result
		}
	})
	sanity.Test(failuresAreResults{}, config)
	text, err := json.Marshal(found)
	if err != nil {
		return err
	}
	return os.WriteFile(opts.ResultFile, text, 0o600)
}

// failuresAreResults lets specs fail: a driver that fails one both ways shows no difference.
type failuresAreResults struct{}

func (failuresAreResults) Fail() {}
