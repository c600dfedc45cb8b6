package broker

import (
	"context"
	"time"

	"github.com/csiward/csiward/broker/internal/fleet"
)

// Fleet reaches the brokers of a Kubernetes cluster, through the kubectl on PATH.
// Each method also reports whether all the brokers that it asked have answered.
type Fleet struct {
	// Context, Kubeconfig and As are kubectl's flags of those names.
	Context, Kubeconfig, As string
	// Namespace is that of the pod or claim that is named, and with none named that of the brokers.
	// BrokerNamespace is always that of the brokers. By default they are looked for in all.
	Namespace, BrokerNamespace string
	// Nodes and Driver, if set, leave out all other brokers.
	Nodes  []string
	Driver string
	// Parallel is how many brokers are asked at once, and Timeout how long each command gets.
	Parallel int
	Timeout  time.Duration
	// Progress, if set, is called as the brokers answer, one call at a time.
	Progress func(done, total int)
}

// FleetChange is the scope of a bypass or a release.
type FleetChange struct {
	// Subject is pod/NAME, pvc/NAME or pv/NAME, or for a release a volume's ID. A bypass takes an ID as
	// Volume, so that a bare name is never taken for one. What is empty stands for all.
	Subject, Volume, Policy string
	// All allows a bypass for every volume on every node. DryRun only finds the brokers.
	All, DryRun bool
	// Confirm, if set, is asked before such a bypass, and stops it with an error.
	Confirm func(question string, brokers int) error
}

// Doctor reports what is wrong on the brokers, with like findings together. Any finding makes ok false.
func (f Fleet) Doctor(ctx context.Context) (r Report, ok bool, err error) {
	return fleetReport(fleet.Fleet(f).Doctor(ctx))
}

// Status reports each broker's status.
func (f Fleet) Status(ctx context.Context) (r Report, ok bool, err error) {
	return fleetReport(fleet.Fleet(f).Status(ctx))
}

// Explain reports what Kubernetes, the controllers and the nodes know of pod/NAME, pvc/NAME, pv/NAME or a volume's ID.
func (f Fleet) Explain(ctx context.Context, subject string) (r Report, ok bool, err error) {
	return fleetReport(fleet.Fleet(f).Explain(ctx, subject))
}

// Bypass stops policies acting, or lets them act again.
func (f Fleet) Bypass(ctx context.Context, on bool, c FleetChange) (r Report, ok bool, err error) {
	return fleetReport(fleet.Fleet(f).Bypass(ctx, on, fleet.Change(c)))
}

// Release clears the notes of the subject's volumes.
func (f Fleet) Release(ctx context.Context, c FleetChange) (r Report, ok bool, err error) {
	return fleetReport(fleet.Fleet(f).Release(ctx, fleet.Change(c)))
}

// Names lists the objects of a resource such as pods, or the kubeconfig's "contexts", for shell completion.
func (f Fleet) Names(ctx context.Context, resource string) ([]string, error) {
	names, err := fleet.Fleet(f).Names(ctx, resource)
	return names, forTerminal(err)
}

func fleetReport(content interface {
	Text() string
	OK() bool
}, err error) (Report, bool, error) {
	return Report{content}, content.OK(), forTerminal(err)
}
