//go:build guest

package guest

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/driver"
)

var (
	smb = subject{driver: "smb.csi.k8s.io", profile: "smb", habits: "trustMount,bindUnchecked"}
	// unknownSMB has no health, so only its publishes probe.
	unknownSMB = subject{driver: "smb.example.com", profile: "generic", habits: smb.habits}
)

const (
	// smbUp starts a server that logs each login and each statfs. That takes 6 s for a share while /run/slow exists.
	smbUp = `[[ ! -e /run/smb.conf ]] || exit 0
		mkdir -p -m 777 /srv/smb; mkdir -p /var/lib/samba/private /var/log/samba /run/samba
		printf '%s\n' '#!/bin/sh' 'echo $PWD >>/srv/smb/statfs; [ ! -e /run/slow ] || sleep 6; echo 1000000 500000' >/usr/bin/dfree
		chmod +x /usr/bin/dfree; install -m 666 /dev/null /srv/smb/statfs
		printf '%s\n' '[global]' 'smb ports = 445' 'load printers = no' 'disable spoolss = yes' 'log level = 0 auth_audit:2' 'log file = /run/smb.log' \
			'max log size = 0' '[share]' 'path = /srv/smb/%U' 'read only = no' 'dfree command = /usr/bin/dfree' >/run/smb.conf
		setsid smbd -F --no-process-group -s /run/smb.conf &
		for _ in $(seq 60); do (exec 8<>/dev/tcp/127.0.0.1/445) 2>/dev/null && exit; sleep 1; done; exit 1`
	smbFreezes = `kill -STOP -- -$(</run/samba/smbd.pid)`
	smbThaws   = `kill -CONT -- -$(</run/samba/smbd.pid)`
	smbDrops   = `smbcontrol -s /run/smb.conf smbd kill-client-ip 127.0.0.1`
)

// smbVolume is a folder of the node's own user.
func (n *node) smbVolume(flags ...string) caller.Volume {
	n.t.Helper()
	n.onServer(smbUp)
	n.t.Cleanup(func() { sh(n.t, smbThaws) })
	sh(n.t, `echo $1:x:$((2000 + ${1#node})):100::/:/bin/false >>/etc/passwd; mkdir -p -m 777 /srv/smb/$1 /srv/smb/$1/data`, n.name)
	n.setPassword("right")
	return n.volume("data", caller.Volume{
		FsType: "cifs", Mode: caller.ReadWriteMany, MountFlags: append(flags, "username="+n.name, "password=right"),
		Context: map[string]string{driver.SourceKey: "//" + n.address + "/share/data"},
	})
}

func (n *node) setPassword(password string) {
	n.t.Helper()
	sh(n.t, `printf '%s\n' $2 $2 | smbpasswd -c /run/smb.conf -s -a $1`, n.name, password)
}

// count returns how many lines of the server's file match.
func (n *node) count(file, pattern string) int {
	n.t.Helper()
	count, err := strconv.Atoi(sh(n.t, `grep -c "$2" $1 || true`, file, pattern))
	must(n.t, err)
	return count
}

func TestSMBServerFreezes(t *testing.T) {
	play(t, smb, func(n *node) { n.outage(n.smbVolume(), smbFreezes, smbThaws) })
}

func TestSMBOnASlowLinkWithABusyWriter(t *testing.T) {
	play(t, smb, func(n *node) { n.busyWriter(n.smbVolume("wsize=262144"), smbFreezes, smbThaws) })
}

func TestSMBServerIsSlow(t *testing.T) {
	play(t, smb, func(n *node) {
		v := n.smbVolume()
		first, second := n.pod("first", v), n.pod("second", v)
		must(n.t, first.start(patience))
		statfss := func() int { return n.count("/srv/smb/statfs", n.name+"$") }
		writes := func(name string, count int) {
			for i := range count {
				must(n.t, n.timed(fmt.Sprint(name, " ", i), time.Second, func() error { return first.write(patience) }))
				n.lasts(2 * time.Second)
			}
		}

		n.onServer(`touch /run/slow`)
		before := statfss()
		must(n.t, second.start(patience))
		writes("a write where statfs is slow", 10)
		must(n.t, second.end(patience))
		if asked := statfss() - before; asked != 0 {
			n.t.Errorf("the server was asked for statfs %d times", asked)
		}
		n.onServer(`rm /run/slow`)
		if must(n.t, first.sh(patience, `stat -f "$V/"`)); statfss() == before {
			n.t.Error("the server does not count a statfs")
		}

		restore := n.slowLink("delay 1500ms")
		must(n.t, second.start(patience))
		// It takes two slow answers to show a slow share, and each may cost the application a round trip.
		must(n.t, n.timed("a write while the slowness is new", 3*time.Second+time.Second/2, func() error { return first.write(patience) }))
		writes("a write where all is slow", 4)
		must(n.t, second.end(patience))
		n.expectNoReport(v)

		// Slow answers must not blind the broker to a failure.
		n.expectReport(v, "unresponsive", n.onServer(smbFreezes))
		restore()
		n.onServer(smbThaws)
		must(n.t, first.end(patience))
	})
}

func TestSMBServerLosesTheFolder(t *testing.T) {
	for _, s := range []subject{smb, unknownSMB} {
		t.Run(s.profile, func(t *testing.T) {
			play(t, s, func(n *node) {
				v := n.smbVolume()
				first, second := n.pod("first", v), n.pod("second", v)
				must(n.t, first.start(patience))
				// A move keeps the inode's number from the new folder.
				sh(n.t, `mv /srv/smb/$1/{data,old}`, n.name)
				if s.profile == smb.profile {
					n.expectCause(n.expectReport(v, "failed", time.Now()), "folder has been removed")
				}
				// The root of a folder that is made anew stays stale, but its files work.
				sh(n.t, `mkdir -m 777 /srv/smb/$1/data`, n.name)
				must(n.t, n.timed("a new pod is mounted", lateTime, func() error { return n.kubelet.Mount(n.ctx, second.Pod) }))
				must(n.t, first.write(patience))
				must(n.t, second.end(patience))
				must(n.t, first.end(patience))
			})
		})
	}
}

func TestSMBPasswordChanges(t *testing.T) {
	for _, s := range []subject{smb, unknownSMB} {
		t.Run(s.profile, func(t *testing.T) {
			play(t, s, func(n *node) {
				v := n.smbVolume()
				first, second := n.pod("first", v), n.pod("second", v)
				must(n.t, first.start(patience))
				// A session outlasts its password, and a dropped connection is made again at once.
				n.onServer(smbDrops)
				n.lasts(reportLimit)
				n.setPassword("new")
				n.lasts(reportLimit)
				must(n.t, first.write(patience))
				n.expectNoReport(v)

				since := n.onServer(smbDrops)
				if s.profile == smb.profile {
					n.expectCause(n.expectReport(v, "unresponsive", since), "cannot log in")
				}
				n.together(func() {})
				for range 10 {
					must(n.t, n.timed("a new pod is mounted", lateTime, func() error { return n.kubelet.Mount(n.ctx, second.Pod) }))
					must(n.t, second.end(patience))
				}
				n.lasts(time.Minute)
				n.together(func() {})
				// The kernel tries twice every 2 s by itself, and the two sides are not in step.
				failed := func(n *node) string { return `\[` + n.name + `\].*WRONG_PASSWORD` }
				own, others := n.count("/run/smb.log", failed(n)), n.count("/run/smb.log", failed(n.other))
				if n.t.Logf("%d failed logins", own); own == 0 || n.broker != nil && own > others+4 {
					n.t.Errorf("%d failed logins, and %d on the other side", own, others)
				}

				n.together(func() {})
				n.setPassword("right")
				if s.profile == smb.profile {
					n.awaitReport(v, "well", time.Now(), reportLimit)
				}
				must(n.t, second.start(patience))
				must(n.t, second.end(patience))
				must(n.t, first.end(patience))
			})
		})
	}
}
