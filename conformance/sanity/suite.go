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
	"github.com/csiward/csiward/conformance/internal/must"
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
func runSuite(ctx context.Context, rig *harness.Rig, programs harness.Programs, socket string, opts suiteOptions) (found results) {
	dir := must.Get(os.MkdirTemp(opts.MountDir, "csiward-sanity-"))
	// Not RemoveAll: a mount that the driver leaked here may hold data.
	defer os.Remove(dir)
	opts.Socket, opts.MountDir, opts.ResultFile = socket, must.Get(filepath.Abs(dir)), rig.Path(filepath.Base(dir)+".json")
	argv := programs.Role(suiteRole, string(must.Get(json.Marshal(opts))))
	process := must.Get(rig.Start("csi-sanity", argv, harness.NodeNamespace))
	err := process.Wait(ctx)
	if err != nil && !process.Exited() {
		// Told to stop, Ginkgo still runs the current spec's clean-up, which deletes its volumes.
		must.Do(errors.Join(err, process.Stop(context.WithoutCancel(ctx))))
	}
	must.Be(err == nil, "%w\n%s", err, process.Output())
	must.Do(json.Unmarshal(must.Get(os.ReadFile(opts.ResultFile)), &found))
	return found
}

func playSuite(_ context.Context, args []string) {
	var opts suiteOptions
	must.Be(len(args) == 1 && json.Unmarshal([]byte(args[0]), &opts) == nil, "the suite needs its options as one JSON argument")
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
	must.Do(os.WriteFile(opts.ResultFile, must.Get(json.Marshal(found)), 0o600))
}

// failuresAreResults lets specs fail: a driver that fails one both ways shows no difference.
type failuresAreResults struct{}

func (failuresAreResults) Fail() {}
