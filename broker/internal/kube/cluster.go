// Package kube is all that the broker has to do with the Kubernetes API. It
// works in the background: only Close, a first listing, notes and what an eviction asks wait for anything.
package kube

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"

	"k8s.io/client-go/rest"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/view"
	"github.com/csiward/csiward/internal/page"
	"github.com/csiward/csiward/internal/wait"
)

// Config is what a Client works with for all its life.
type Config struct {
	// NodeName is where the broker runs. It may be empty.
	NodeName string
	// Locate finds the API server. It is not called until an option needs it,
	// and then until it succeeds.
	Locate func() (*rest.Config, error)
	Log    *slog.Logger
}

// Client is what all drivers of a broker share: the way to the API server, and the watch of the node's pods.
type Client struct {
	Config
	watching background
	pods     atomic.Pointer[mirror[nodePod]]

	mu      sync.Mutex
	podUses map[*Cluster]podUse
}

// background is some work with the API server, and how that goes.
type background struct {
	api     *api
	health  *health
	workers sync.WaitGroup
}

// Cluster is one driver's view of Kubernetes. It is a facts.Cluster, an
// evidence.VolumeAttachments, a watch.Cluster and a trace.Observer.
type Cluster struct {
	*Client
	// Driver is the name from GetPluginInfo.
	Driver string
	Log    *slog.Logger
	background
	notes           *notesMap
	pendingDetaches pendingDetaches
	podsToEvict     listedPods
	listing         atomic.Pointer[listing]
	// missedPod is set once a policy that depends on the pod has gone without it, for lack of access.
	missedPod atomic.Bool

	mu     sync.Mutex
	closed bool
	parts
}

// parts is what runs for the options in force. What is not needed is nil.
type parts struct {
	options     config.Kubernetes
	podUse      podUse
	volumes     *mirror[volume]
	attachments *mirror[attachment]
	warnings    *mirror[struct{}]
	events      *outbox
	// wantsClaims is set once an Event has had to look for its claim. Until then
	// events alone reads no PersistentVolumes.
	wantsClaims bool
	// listed is set once a policy has been shown a listing.
	listed bool
	// onNode is set once the broker is known to be a node's. A controller's
	// may have the same config, and it has no use for pods and no right to them.
	onNode bool
}

// New returns a Client that does nothing until a driver's options need it.
func New(c Config) *Client {
	return &Client{Config: c, watching: background{api: &api{locate: c.Locate}, health: newHealth(c.Log)}, podUses: map[*Cluster]podUse{}}
}

// For returns the view of one driver, with every option off.
func (c *Client) For(driver string, log *slog.Logger) *Cluster {
	cluster := &Cluster{Client: c, Driver: driver, Log: log, background: background{api: c.watching.api, health: newHealth(log)}}
	cluster.notes = &notesMap{cluster: cluster, changed: wait.NewSignal()}
	return cluster
}

// Use starts what the options need, and stops and forgets the rest. With wantsPods, which is only for a node,
// the node's pods are watched even if the options do not ask for it, as far as RBAC allows.
func (c *Cluster) Use(options config.Kubernetes, wantsPods bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.options, c.wantsClaims, c.podUse = options, c.wantsClaims && options.Events, podsUnused
	if options.Pods {
		c.podUse = podsRequired
	} else if wantsPods {
		c.podUse = podsWelcome
	}
	watch := c.podUse
	if c.onNode = c.onNode || wantsPods; !c.onNode {
		watch = min(watch, podsWelcome)
	}
	c.usePods(c, watch)
	c.missedPod.Store(false)
	if c.reconcile(); !c.closed { // the last notes are saved after Close
		c.notes.use(options.Notes)
	}
}

// notePodsCall learns from a call for a pod that the broker is a node's, though it sees no mounts.
func (c *Cluster) notePodsCall(refused bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.onNode && refused {
		c.usePods(c, c.podUse)
	}
	c.onNode = true
}

// Close stops all work. Events that have not been sent are lost.
func (c *Cluster) Close() {
	c.mu.Lock()
	c.closed, c.listed = true, false
	c.mu.Unlock()
	c.Use(config.Kubernetes{}, false)
	c.workers.Wait()
	c.api.close()
}

// reconcile makes the parts agree with the options. The caller holds mu.
func (c *Cluster) reconcile() {
	attachments := c.options.Attachments || c.listed
	needed := c.options.Volumes || attachments
	if c.volumes != nil && (!needed && !c.wantsClaims || c.volumes.optional == needed) {
		c.volumes.stop()
		c.volumes = nil
	}
	if c.volumes == nil && (needed || c.wantsClaims) {
		c.volumes = startMirror(&c.background, volumesOf(c.Driver), !needed)
	}
	switch {
	case attachments && c.attachments == nil:
		c.attachments = startMirror(&c.background, attachmentsOf(c.Driver), false)
	case !attachments && c.attachments != nil:
		c.attachments.stop()
		c.attachments = nil
		c.listing.Store(nil)
	}
	switch {
	case c.listed && c.warnings == nil:
		c.warnings = startMirror(&c.background, c.mountWarnings(), true)
	case !c.listed && c.warnings != nil:
		c.warnings.stop()
		c.warnings = nil
	}
	switch {
	case c.options.Events && c.events == nil:
		c.events = &outbox{cluster: c, wake: wait.NewSignal(), series: map[eventKey]*series{}}
		c.events.stop = c.start(coreEvents, c.events.run)
	case !c.options.Events && c.events != nil:
		c.events.stop()
		c.events = nil
	}
}

func (c *background) start(r resource, run func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	c.workers.Go(func() { run(ctx) })
	return func() {
		cancel()
		c.health.forget(r)
	}
}

func (c *Cluster) running() parts {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.parts
}

// Status describes the options that are switched on, and attachments once a listing has used them.
func (c *Cluster) Status() []view.KubeOption {
	p := c.running()
	var all []view.KubeOption
	if p.options.Events {
		all = append(all, view.KubeOption{Option: "events", Problem: c.health.problem(coreEvents), Dropped: p.events.dropped.Load()})
	}
	if failing := c.podsProblem() != ""; p.options.Pods && (p.onNode || !failing) || c.missedPod.Load() && failing {
		all = append(all, view.KubeOption{Option: "pods", Problem: c.podsProblem()})
	}
	if p.options.Volumes {
		all = append(all, view.KubeOption{Option: "volumes", Problem: p.volumes.problem()})
	}
	if p.attachments != nil {
		slow := page.Prefixed("failed mounts go unseen, so a repair waits for the regular repeat: ", c.health.problem(watchedEvents))
		all = append(all, view.KubeOption{Option: "attachments", Problem: cmp.Or(p.attachments.problem(), p.volumes.problem(), slow)})
	}
	if name, problem := c.notes.state(); name != "" {
		all = append(all, view.KubeOption{Option: "notes", Problem: problem})
	}
	return all
}
