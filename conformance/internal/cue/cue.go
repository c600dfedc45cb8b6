// Package cue describes how the fault driver is told to misbehave.
package cue

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"gopkg.in/yaml.v3"

	"github.com/csiward/csiward/internal/slice"
)

// MaxBytes is the size of the largest list of cues that Read accepts.
const MaxBytes = 1 << 20

// Fault is one way to misbehave.
type Fault string

const (
	// Fail answers the cue's error and does nothing.
	Fail Fault = "fail"
	// FailAfter does all the work, then answers the cue's error.
	FailAfter Fault = "failAfter"
	// FailMount makes a publish's target directory, then answers the cue's error in place of mounting. A stage only answers it.
	FailMount Fault = "failMount"
	// FailAfterMount mounts, waits for the cue's time if it has one, then answers its error in place of growing or filling the volume.
	FailAfterMount Fault = "failAfterMount"
	// FailAndCleanUp unmounts or empties a publish's target, even one in use, and answers the cue's error.
	FailAndCleanUp Fault = "failAndCleanUp"
	// FailChmod fails the chmod of a driver with the habit chmodAfterMount.
	FailChmod Fault = "failChmod"
	// FailResize fails the resize of a driver with the habit resizeAfterMount.
	FailResize Fault = "failResize"
	// SkipWork answers a stage, a publish or a detach OK, and does nothing.
	SkipWork Fault = "skipWork"
	// HangAfter does all the work, then waits like Hang.
	HangAfter Fault = "hangAfter"
	// WrongCode gives any error the cue's code and keeps its text.
	WrongCode Fault = "wrongCode"
	// Slow waits for the cue's time, or until the cues are replaced. A cancelled call
	// loses its progress, and does not count towards Times.
	Slow Fault = "slow"
	// SlowAfterMount mounts, waits like Slow, then grows or fills the volume. A cancelled call leaves the mount as it is.
	SlowAfterMount Fault = "slowAfterMount"
	// Hang waits like Slow, but takes no notice of cancellation.
	Hang Fault = "hang"
	// BusyNode answers the cue's error while another matching call runs for the same node.
	BusyNode Fault = "busyNode"
	// OutOfMemory kills the instance when more than Limit matching calls run.
	OutOfMemory Fault = "outOfMemory"
	// TrustMount takes an existing mount for finished work.
	TrustMount Fault = "trustMount"
	// IgnoreReadonly drops readonly and the ro flag.
	IgnoreReadonly Fault = "ignoreReadonly"
	// MisreadBlank takes a formatted disk for blank, and so formats it unless the stage is ro.
	MisreadBlank Fault = "misreadBlank"
	// BindUnchecked publishes the staging directory without checking that it is mounted.
	BindUnchecked Fault = "bindUnchecked"
)

func faults() []Fault {
	return []Fault{
		Fail, FailAfter, FailMount, FailAfterMount, FailAndCleanUp, FailChmod, FailResize, SkipWork, HangAfter, WrongCode, Slow, SlowAfterMount, Hang,
		BusyNode, OutOfMemory, TrustMount, IgnoreReadonly, MisreadBlank, BindUnchecked,
	}
}

// Cue is a fault and the calls that suffer it. An unset selector matches every call.
type Cue struct {
	Fault    Fault   `yaml:"fault"`
	Method   string  `yaml:"method,omitempty"`
	VolumeID string  `yaml:"volumeId,omitempty"`
	NodeID   *string `yaml:"nodeId,omitempty"` // a pointer, since the empty ID can be selected
	// Times is how many calls suffer the fault; 0 means all.
	Times int  `yaml:"times,omitempty"`
	Code  Code `yaml:"code,omitempty"`
	// Message is the error's text. Each {n} in it becomes the number of calls that the cue has met.
	Message string        `yaml:"message,omitempty"`
	For     time.Duration `yaml:"for,omitempty"`
	Limit   int           `yaml:"limit,omitempty"`
}

// Matches reports whether the cue selects such a call.
func (c Cue) Matches(method, volumeID, nodeID string) bool {
	return (c.Method == "" || c.Method == method) &&
		(c.VolumeID == "" || c.VolumeID == volumeID) &&
		(c.NodeID == nil || *c.NodeID == nodeID)
}

// Status returns the cue's error: INTERNAL with the fault's name, unless the cue says otherwise.
func (c Cue) Status() *status.Status {
	return status.New(cmp.Or(codes.Code(c.Code), codes.Internal), cmp.Or(c.Message, "fault on cue: "+string(c.Fault)))
}

// Read parses a YAML or JSON list of cues. Empty input is an empty list.
func Read(r io.Reader) ([]Cue, error) {
	text, err := io.ReadAll(io.LimitReader(r, MaxBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > MaxBytes {
		return nil, errors.New("the list of cues is over 1 MiB")
	}
	var cues []Cue
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	if err := decoder.Decode(&cues); err != nil && !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("want a list of cues such as [{fault: fail, method: Probe}]: %w", err)
	}
	for i := range cues {
		if err := cues[i].normalize(); err != nil {
			return nil, fmt.Errorf("cue %d: %w", i+1, err)
		}
	}
	return cues, nil
}

func (c *Cue) normalize() error {
	fault, method := spelling(faults(), c.Fault), spelling(methods(), c.Method)
	switch {
	case fault == "":
		return fmt.Errorf("unknown fault %q: use one of %v", c.Fault, faults())
	case c.Method != "" && method == "":
		return fmt.Errorf("unknown method %q: use a CSI method such as NodePublishVolume", c.Method)
	case c.Times < 0 || c.For < 0 || c.Limit < 0:
		return errors.New("times, for and limit cannot be negative")
	}
	c.Fault, c.Method = fault, method
	return nil
}

// spelling returns the known word in its own letter case, or "".
func spelling[S ~string](known []S, word S) S {
	return slice.Find(known, func(k S) bool { return strings.EqualFold(string(k), string(word)) })
}

func methods() []string {
	var names []string
	services := csi.File_csi_proto.Services()
	for i := range services.Len() {
		rpcs := services.Get(i).Methods()
		for j := range rpcs.Len() {
			names = append(names, string(rpcs.Get(j).Name()))
		}
	}
	return names
}

// Code is a gRPC code that is written by name and read in any usual spelling.
type Code codes.Code

// MarshalText returns the code's name.
func (c Code) MarshalText() ([]byte, error) { return []byte(codes.Code(c).String()), nil }

// UnmarshalText reads NotFound, NOT_FOUND, not-found or 5.
func (c *Code) UnmarshalText(text []byte) error {
	word := strings.NewReplacer("_", "", "-", "", "cancelled", "canceled").Replace(strings.ToLower(string(text)))
	for code := codes.OK; code <= codes.Unauthenticated; code++ {
		if strings.EqualFold(word, code.String()) || string(text) == strconv.Itoa(int(code)) {
			*c = Code(code)
			return nil
		}
	}
	return fmt.Errorf("unknown code %q: use a gRPC code such as Unavailable", text)
}
