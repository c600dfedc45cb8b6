// Package kubectl reads a cluster and runs commands in its pods through the user's own
// kubectl, so that every way of logging in that works for kubectl works here.
package kubectl

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/csiward/csiward/internal/printable"
)

const (
	// maxAnswer bounds what a pod can make this process keep in memory.
	maxAnswer  = 32 << 20
	maxMessage = 400
	// listTimeout is the least time that a read of the cluster gets, since a list can be long.
	listTimeout = 2 * time.Minute
)

// ErrNotFound is the error of Get for an object that does not exist.
var ErrNotFound = errors.New("not found")

// Client runs kubectl.
type Client struct {
	// Flags go to every command, such as --context=prod.
	Flags []string
	// Timeout bounds each command in a pod.
	Timeout time.Duration
}

// Get reads one object. An empty namespace is that of the context.
func Get[T any](ctx context.Context, c Client, resource, namespace, name string) (object T, err error) {
	args := []string{"get", "--output=json", "--ignore-not-found", resource + "/" + name}
	if namespace != "" {
		args = append(args, "--namespace="+namespace)
	}
	out, err := c.read(ctx, args...)
	if err != nil {
		return object, err
	}
	if len(bytes.TrimSpace(out)) == 0 {
		return object, ErrNotFound
	}
	return object, decode(out, &object)
}

// List reads the objects of a namespace, or with "" of all.
func List[T any](ctx context.Context, c Client, resource, namespace string, flags ...string) ([]T, error) {
	scope := "--all-namespaces"
	if namespace != "" {
		scope = "--namespace=" + namespace
	}
	out, err := c.read(ctx, append([]string{"get", "--output=json", resource, scope}, flags...)...)
	if err != nil {
		return nil, err
	}
	var list struct{ Items []T }
	err = decode(out, &list)
	return list.Items, err
}

func decode[T any](out []byte, into *T) error {
	if err := json.Unmarshal(out, into); err != nil {
		return fmt.Errorf("kubectl get printed no valid JSON: %w", err)
	}
	return nil
}

// Names lists the names of a resource's objects. An empty namespace is that of the context.
func (c Client) Names(ctx context.Context, resource, namespace string) ([]string, error) {
	args := []string{"get", "--output=name", resource}
	if namespace != "" {
		args = append(args, "--namespace="+namespace)
	}
	out, err := c.run(ctx, c.Timeout, maxAnswer, args...)
	var names []string
	for _, word := range strings.Fields(string(out)) {
		names = append(names, printable.Line(word[strings.Index(word, "/")+1:]))
	}
	return names, err
}

// Contexts lists the names of the kubeconfig's contexts.
func (c Client) Contexts(ctx context.Context) ([]string, error) {
	out, err := c.run(ctx, c.Timeout, maxAnswer, "config", "get-contexts", "--output=name")
	return strings.Fields(string(out)), err
}

// CurrentContext names the kubeconfig's current context. It is empty if there is none, as inside a pod.
func (c Client) CurrentContext(ctx context.Context) string {
	out, _ := c.run(ctx, c.Timeout, maxAnswer, "config", "current-context")
	return strings.TrimSpace(string(out))
}

// Exec runs a command in a container. It returns the standard output also if the command fails.
func (c Client) Exec(ctx context.Context, namespace, pod, container string, command ...string) ([]byte, error) {
	return c.run(ctx, c.Timeout, maxAnswer, append([]string{"exec", "--namespace=" + namespace, "--container=" + container, "pod/" + pod, "--"}, command...)...)
}

func (c Client) read(ctx context.Context, args ...string) ([]byte, error) {
	const maxList = 1 << 30
	return c.run(ctx, max(c.Timeout, listTimeout), maxList, args...)
}

func (c Client) run(ctx context.Context, timeout time.Duration, limit int, args ...string) ([]byte, error) {
	bounded, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	stdout, stderr := cappedBuffer{room: limit}, cappedBuffer{room: 64 << 10}
	cmd := exec.CommandContext(bounded, "kubectl", slices.Concat(c.Flags, args)...)
	// A credential helper that outlives kubectl would keep the pipes open.
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &stdout, &stderr, time.Second
	switch err := cmd.Run(); {
	case stdout.overflowed:
		return nil, fmt.Errorf("the answer is over %d MiB", limit>>20)
	case err == nil, errors.Is(err, exec.ErrWaitDelay):
		return stdout.data, nil
	case errors.Is(err, exec.ErrNotFound):
		return nil, errors.New("kubectl is not on PATH; install it")
	case ctx.Err() != nil:
		return nil, errors.New("interrupted")
	case bounded.Err() != nil:
		return nil, fmt.Errorf("no answer within %s", timeout)
	default:
		return stdout.data, errors.New(cmp.Or(message(string(stderr.data)), "kubectl: "+err.Error()))
	}
}

// logLine matches a line of kubectl's own log. It writes several of them before it says that it cannot reach the cluster.
var logLine = regexp.MustCompile(`^[IWE]\d{4} [\d:.]+ +\d+ \S+:\d+\] `)

// message is what kubectl or the command in the pod said, without kubectl's remark on the exit code.
// Its log is left out too, unless it said nothing else.
func message(stderr string) string {
	var said, logged []string
	for line := range strings.Lines(stderr) {
		switch line = strings.TrimSpace(line); {
		case line == "" || line == "command terminated with exit code 1":
		case logLine.MatchString(line):
			logged = append(logged, logLine.ReplaceAllString(line, ""))
		default:
			said = append(said, strings.TrimPrefix(line, "csiward: "))
		}
	}
	return printable.Clip(cmp.Or(strings.Join(said, "; "), strings.Join(logged, "; ")), maxMessage)
}

// cappedBuffer keeps what fits, and drops the rest.
type cappedBuffer struct {
	data       []byte
	room       int
	overflowed bool
}

func (b *cappedBuffer) Write(p []byte) (int, error) {
	fits := min(len(p), b.room-len(b.data))
	b.data, b.overflowed = append(b.data, p[:fits]...), b.overflowed || fits < len(p)
	return len(p), nil
}
