package config

import (
	"cmp"
	"path/filepath"
	"time"

	"github.com/csiward/csiward/broker/internal/config/yamldoc"
	"github.com/csiward/csiward/internal/wait"
)

// maxEndpoints keeps the comparing of every pair quick.
const maxEndpoints = 1000

// use is one mention of a socket.
type use struct {
	endpoint
	// real is the path with its folder's symlinks resolved, as far as they exist.
	real   string
	driver int
	listen bool
}

// checkEndpoints reports the sockets that clash with each other or with stateDir.
func checkEndpoints(drivers []driverEntry, stateDir string) {
	uses := usesOf(drivers)
	if len(uses) > maxEndpoints {
		uses[maxEndpoints].node.Problem("the file names over %d sockets; match them with a glob", maxEndpoints)
		return
	}
	stateDir = resolvedSoon(stateDir)
	shared := false
	for i := range uses {
		u := &uses[i]
		u.real = filepath.Join(resolved(filepath.Dir(u.path)), filepath.Base(u.path))
		if !shared && filepath.Dir(u.real) == stateDir {
			shared = true
			u.node.Problem("its folder %s is also stateDir, which callers and the driver must not share; set stateDir to another folder", yamldoc.Quote(stateDir))
		}
		for _, earlier := range uses[:i] {
			if u.reportClash(earlier) {
				break
			}
		}
	}
	checkRegistrations(drivers, stateDir)
}

func usesOf(drivers []driverEntry) []use {
	var uses []use
	for i, d := range drivers {
		if d.listen.path != "" {
			uses = append(uses, use{endpoint: d.listen, driver: i, listen: true})
		}
		for _, instance := range d.instances {
			uses = append(uses, use{endpoint: instance, driver: i})
		}
	}
	return uses
}

func (u *use) reportClash(earlier use) bool {
	var fix string
	switch same := u.real == earlier.real; {
	case same && u.listen != earlier.listen:
		fix = "is both listen and an instance (see %s), so the broker would call itself; give listen a socket of its own"
	case same && u.driver == earlier.driver:
		fix = "is listed twice (see %s); remove one"
	case same:
		fix = "is also used by another driver (see %s); give each driver its own sockets"
	case !u.listen && !earlier.listen && u.driver != earlier.driver && (covers(u.real, earlier.real) || covers(earlier.real, u.real)):
		fix = "overlaps an instance of another driver (see %s); narrow the glob"
	default:
		return false
	}
	u.node.Problem("%s "+fix, yamldoc.Quote(u.path), earlier.node.Where())
	return true
}

func covers(pattern, path string) bool {
	matched, err := filepath.Match(pattern, path)
	return err == nil && matched && !isGlob(path)
}

func checkRegistrations(drivers []driverEntry, stateDir string) {
	paths := map[string]*yamldoc.Node{}
	for _, d := range drivers {
		if d.Register == nil {
			continue
		}
		dir, path := d.fields["register"].Get("dir"), d.fields["register"].Get("path")
		if resolved(d.Register.Dir) == stateDir {
			dir.Problem("is also stateDir, and kubelet would dial the admin socket there; set stateDir to another folder")
		}
		if earlier := paths[d.Register.Path]; earlier != nil {
			path.Problem("is also registered by another driver (see %s); give each driver its own sockets", earlier.Where())
		}
		paths[d.Register.Path] = path
	}
}

// resolvedSoon is resolved for a folder whose disk may hang, which must hold up no start and no reload (G11).
func resolvedSoon(dir string) string {
	target, _ := wait.Guarded(wait.NewGuard(), dir, time.Second/4, func() (string, error) { return resolved(dir), nil })
	return cmp.Or(target, dir)
}

// resolved follows the symlinks in the part of dir that exists, since /var/run
// and /run are often one folder.
func resolved(dir string) string {
	if len(dir) > maxSocketPath {
		return dir
	}
	if target, err := filepath.EvalSymlinks(dir); err == nil {
		return target
	}
	if parent := filepath.Dir(dir); parent != dir {
		return filepath.Join(resolved(parent), filepath.Base(dir))
	}
	return dir
}
