package evidence

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/broker/internal/node/mounts"
	"github.com/csiward/csiward/broker/internal/node/prober"
	"github.com/csiward/csiward/broker/internal/state/journal"
	"github.com/csiward/csiward/internal/wait"
	"github.com/csiward/csiward/plugins/policy"
)

// Published names a published mount.
type Published struct {
	Volume, Path string
	Seen         Seen
}

// Seen is what earlier looks have found at a published mount's path.
type Seen struct {
	Mounted bool
	// FsType is that of the latest mount there.
	FsType string
	// Disconnected is set if the latest probe got ENOTCONN.
	Disconnected bool
	// OutlivesDriver is set if it was alive after the instance that published it had gone.
	OutlivesDriver bool
}

// See adds a look to what was seen.
func (s Source) See(p Published, at mounts.PathState, answer mounts.Answer) Seen {
	seen := p.Seen
	if at.Top != nil && at.Top.FsType != seen.FsType {
		seen.FsType = strings.Clone(at.Top.FsType) // it is part of a whole mount table
	}
	if seen.Mounted = seen.Mounted || at.Mounted; IsFuse(at) && answer.Health != policy.Health_NOT_PROBED {
		seen.Disconnected = answer.Errno == unix.ENOTCONN
		seen.OutlivesDriver = seen.OutlivesDriver || answer.Health == policy.Health_HEALTHY && s.publisherGone(p)
	}
	return seen
}

// IsFuse reports whether FUSE is mounted at the path.
func IsFuse(at mounts.PathState) bool { return at.Top != nil && at.Top.FUSE() }

func (s Source) publisherGone(p Published) bool {
	publisher := s.Book.Get(p.Key()).Success.Instance
	return publisher != "" && s.Instances.Gone(publisher)
}

// daemonDied judges a mount that has vanished from the host, where no probe can reach what its pod still has.
func (s Source) daemonDied(p Published) bool {
	return s.Book.Get(p.Key()).Fuse && (p.Seen.Disconnected || !p.Seen.OutlivesDriver && s.publisherGone(p))
}

// Key returns the key of its record.
func (p Published) Key() journal.Key {
	return journal.Key{Subject: method.Publish, Volume: p.Volume, Location: filepath.Clean(p.Path)}
}

// ProbePublished probes a published mount, with the stage that the journal knows.
func (s Source) ProbePublished(ctx context.Context, p Published, at mounts.PathState, ask mounts.Ask) mounts.Answer {
	ask.Stage = s.Book.Get(p.Key()).StagingPath
	deadline := time.Now().Add(ask.Limit)
	answer := s.Mounts.Probe(ctx, at, ask)
	// The cache answers for a disk whose I/O all waits.
	for answer.Health == policy.Health_HEALTHY && mounts.DeviceAt(at, answer).Blocked {
		if time.Now().After(deadline) {
			answer.Health = policy.Health_HUNG
		} else if wait.Sleep(ctx, blockedPoll) != nil {
			return mounts.Answer{}
		}
	}
	return answer
}

// blockedPoll is how often a disk that has lost its connection is looked at.
const blockedPoll = 250 * time.Millisecond

// PathToJudge returns where the volume shows on this node, for a call for its health. Kubelet names no target for raw block, nor for a
// pod that it could not mount the volume for. As the stage of raw block it names the folder in which it has bound the device itself.
func (c *Call) PathToJudge() (path string, found bool) {
	volume, target, stage := c.Request.VolumeId, c.Request.TargetPath, c.Request.StagingPath
	if target != "" {
		at, r := c.Look(target), c.Book.Get(Published{Volume: volume, Path: target}.Key())
		if at.Evidence && at.Content != mounts.Absent && (at.Content != mounts.Empty || !r.Success.IsZero()) {
			return target, true
		}
	}
	staged := stage != "" && c.Look(stage).Mounted
	for r := range c.Book.Each(volume) {
		if r.Subject == method.Publish && !r.Success.IsZero() && !r.Success.Closing && (!staged || r.AccessType == policy.AccessType_BLOCK) {
			return r.Location, true
		}
	}
	return stage, staged
}

// Finding judges a published mount by a look with evidence, and by a probe if one was made.
func (s Source) Finding(p Published, at mounts.PathState, answer mounts.Answer) *policy.Finding {
	device := mounts.DeviceAt(at, answer)
	switch {
	case device.Lost:
		return &policy.Finding{Condition: policy.Condition_FAILED, Cause: "its block device has been removed, or has no size any more"}
	case device.Offline:
		return &policy.Finding{Condition: policy.Condition_FAILED, Cause: "its disk is offline, so all I/O fails; the kernel's log says why"}
	case device.Blocked && answer.Health == policy.Health_HUNG:
		return &policy.Finding{Condition: policy.Condition_UNRESPONSIVE, Cause: "the connection to its disk is lost, so all I/O waits"}
	case device.Bytes > 0:
		return &policy.Finding{Usage: &policy.Usage{Bytes: device.Bytes}}
	}
	f := &policy.Finding{}
	if u := answer.Usage; u != (prober.Usage{}) && answer.Health == policy.Health_HEALTHY {
		f.Usage = &policy.Usage{Bytes: u.Bytes, FreeBytes: u.FreeBytes, AvailableBytes: u.AvailableBytes, Inodes: u.Inodes, FreeInodes: u.FreeInodes}
	}
	f.Condition, f.Cause = s.condition(p, at, answer)
	return f
}

func (s Source) condition(p Published, at mounts.PathState, answer mounts.Answer) (_ policy.Condition, cause string) {
	switch {
	case !at.Mounted && s.shouldBeMounted(p, at) && s.daemonDied(p):
		return policy.Condition_DEAD, "its FUSE mount has gone from the node with its daemon or its driver, so the pod's own copy is dead"
	case !at.Mounted && s.shouldBeMounted(p, at):
		return policy.Condition_GONE, "nothing is mounted at its path any more; a running container keeps its own mount, but one that restarts gets an empty directory"
	case at.Top == nil:
		return policy.Condition_WELL, ""
	}
	subject := fmt.Sprintf("its %s filesystem (device %s)", at.Top.FsType, at.Top.Device)
	if strings.HasPrefix(at.Top.Device, "0:") {
		subject = fmt.Sprintf("its %s mount", at.Top.FsType)
	}
	const seeLog = "; the kernel's log says why"
	switch damage := s.Damage(p.Volume, at, answer); {
	case answer.Dead():
		return policy.Condition_DEAD, fmt.Sprintf("%s answers %s (%v), so its daemon or server has let go of it", subject, unix.ErrnoName(answer.Errno), answer.Errno)
	case damage == policy.Damage_SHUT_DOWN:
		return policy.Condition_FAILED, subject + " has shut down" + seeLog
	case answer.Health == policy.Health_STALE && at.Top.FsType == "xfs" && answer.Errno == unix.EIO:
		return policy.Condition_FAILED, subject + " has shut down and answers EIO" + seeLog
	case answer.Failing:
		return policy.Condition_FAILED, subject + " answers " + failure(answer.Errno)
	case answer.Health == policy.Health_HUNG && answer.Errno != 0:
		return policy.Condition_UNRESPONSIVE, subject + " cannot reach its server, or cannot log in" + seeLog
	case answer.Health == policy.Health_STALE:
		return policy.Condition_FAILED, fmt.Sprintf("%s answers %s (%v)%s", subject, unix.ErrnoName(answer.Errno), answer.Errno, seeLog)
	case answer.Health == policy.Health_HUNG:
		return policy.Condition_UNRESPONSIVE, subject + " does not answer"
	case damage == policy.Damage_TURNED_READ_ONLY:
		return policy.Condition_READ_ONLY, subject + " has turned read-only" + seeLog
	}
	return policy.Condition_WELL, ""
}

// failure explains the error of a mount that is failing.
func failure(errno unix.Errno) string {
	switch errno {
	case unix.ENOENT:
		return "ENOENT, so the volume's folder has been removed"
	case unix.ESTALE:
		return "ESTALE at its root, so the volume's folder has been replaced; its files may still work"
	default:
		return fmt.Sprintf("%s (%v), so its server or daemon no longer serves this node", unix.ErrnoName(errno), errno)
	}
}

// shouldBeMounted is false for a driver that publishes plain directories or device
// nodes, and for a target that a teardown has removed or is removing.
func (s Source) shouldBeMounted(p Published, at mounts.PathState) bool {
	r := s.Book.Get(p.Key())
	if r.Success.IsZero() || r.Success.Closing || at.Content == mounts.Absent || at.Content == mounts.DeviceNode {
		return false
	}
	stage := s.Book.Get(journal.Key{Subject: method.Stage, Volume: p.Volume, Location: r.StagingPath})
	return p.Seen.Mounted || r.Fuse || r.LeftMount || stage.LeftMount && at.Content == mounts.Empty
}

// Damage says what has happened to the filesystem of one of the volume's mounts, by a look and by a probe if one was made.
// The kernel announces no such change, so refresh the table before the look.
//
// Recent ext4 stays rw, and only the newest adds a word to its superblock's options. Elsewhere the
// superblock turns ro, which is also how a read-only image looks, so that counts
// only if the journal saw the filesystem writable.
func (s Source) Damage(volume string, at mounts.PathState, answer mounts.Answer) policy.Damage {
	m := at.Top
	switch writable := s.whenWritable(volume, m.Device); {
	case slices.Contains(m.SuperOptions, "shutdown"), answer.ShutDown, m.Local() && mounts.DeviceAt(at, answer).Lost:
		return policy.Damage_SHUT_DOWN
	case slices.Contains(m.SuperOptions, "emergency_ro"), at.GaveUp(writable.Ext4Errors),
		slices.Contains(m.SuperOptions, "ro") && !writable.IsZero():
		return policy.Damage_TURNED_READ_ONLY
	default:
		return policy.Damage_UNDAMAGED
	}
}

// whenWritable returns a success that left the device's filesystem writable, or the zero one.
func (s Source) whenWritable(volume, device string) journal.Success {
	for r := range s.Book.With(journal.Writable, volume) {
		if r.Success.WritableDevice == device {
			return r.Success
		}
	}
	return journal.Success{}
}

// WritableDevice returns the device of the mount at the path, if its filesystem is writable.
func WritableDevice(p mounts.PathState) string {
	if p.Top == nil || !slices.Contains(p.Top.SuperOptions, "rw") {
		return ""
	}
	return p.Top.Device
}
