//go:build guest

package guest

import (
	"testing"

	"github.com/csiward/csiward/conformance/internal/caller"
	"github.com/csiward/csiward/conformance/internal/driver"
)

var nfs = subject{driver: "nfs.csi.k8s.io", profile: "nfs", habits: "noStage,trustMount"}

const (
	nfsGoes    = `rpc.nfsd 0`
	nfsReturns = `rpc.nfsd -G 10 -L 10 2`
	nfsExport  = `exportfs -i -o fsid=1,rw,no_root_squash,no_subtree_check,insecure 127.0.0.1:/srv/nfs`
)

// joinNFS gives the node an NFS 4.1 client of its own. The kernel would merge two of one name that reach one server.
func (n *node) joinNFS() {
	n.t.Helper()
	n.onServer(`mountpoint -q /proc/fs/nfsd || { mkdir -p /srv/nfs /var/lib/nfs/{v4recovery,sm,sm.bak} /run/rpcbind
		modprobe -a nfsd nfsv4; mount -t nfsd nfsd /proc/fs/nfsd; rpcbind; rpc.mountd; }; ` + nfsExport + "; " + nfsReturns)
	sh(n.t, `exec 9>/run/nfs-client.lock; flock 9; echo -n $1 >/sys/module/nfs/parameters/nfs4_unique_id
		mkdir /run/$1; mount -t nfs -o vers=4.1 $2:/srv/nfs /run/$1`, n.name, n.address)
	n.t.Cleanup(func() { sh(n.t, `umount -cl /run/$1`, n.name) })
}

// nfsVolume is a new folder of an export.
func (n *node) nfsVolume(id, export string, flags ...string) caller.Volume {
	n.t.Helper()
	folder := export + "/" + n.name + id
	sh(n.t, `mkdir -p -m 777 $1`, folder)
	return n.volume(id, caller.Volume{
		FsType: "nfs", Mode: caller.ReadWriteMany, MountFlags: flags, Context: map[string]string{driver.SourceKey: n.address + ":" + folder},
	})
}

func TestNFSServerGoesAwayAndComesBack(t *testing.T) {
	play(t, nfs, func(n *node) {
		n.joinNFS()
		n.outage(n.nfsVolume("data", "/srv/nfs", "vers=4.1"), nfsGoes, nfsReturns)
	})
}

func TestNFSOnASlowLinkWithABusyWriter(t *testing.T) {
	play(t, nfs, func(n *node) {
		n.joinNFS()
		n.busyWriter(n.nfsVolume("data", "/srv/nfs", "vers=4.1", "wsize=262144"), nfsGoes, nfsReturns)
	})
}

// The server answers ESTALE while the node has another export, and EACCES once it has none.
func TestNFSExportIsRemoved(t *testing.T) {
	const export = `exportfs -i -o fsid=2,rw,root_squash,no_subtree_check,insecure 127.0.0.1:/srv/other`
	play(t, nfs, func(n *node) {
		n.joinNFS()
		n.onServer(`mkdir -p /srv/other; ` + export)
		first := []*pod{n.pod("a3", n.nfsVolume("a3", "/srv/other", "vers=3", "nolock")), n.pod("a4", n.nfsVolume("a4", "/srv/other", "vers=4.1"))}
		last := []*pod{n.pod("b3", n.nfsVolume("b3", "/srv/nfs", "vers=3", "nolock")), n.pod("b4", n.nfsVolume("b4", "/srv/nfs", "vers=4.1"))}
		all := []*pod{first[0], first[1], last[0], last[1]}
		for _, p := range all {
			must(n.t, p.start(patience))
		}
		// A squashed root may not enter another user's folder, which is no failure.
		sh(n.t, `chown 1000 /srv/other/$1a?; chmod 700 /srv/other/$1a?`, n.name)
		n.lasts(2 * reportLimit)
		n.expectNoReport(first[0].Volume, first[1].Volume)
		sh(n.t, `chmod 777 /srv/other/$1a?`, n.name)

		since := n.onServer(`exportfs -u 127.0.0.1:/srv/other`)
		for _, p := range first {
			n.expectCause(n.expectReport(p.Volume, "dead", since), "ESTALE")
		}
		n.expectNoReport(last[0].Volume, last[1].Volume)
		since = n.onServer(`exportfs -u 127.0.0.1:/srv/nfs`)
		for _, p := range last {
			n.expectCause(n.expectReport(p.Volume, "failed", since), "EACCES")
		}
		must(n.t, first[0].end(patience))
		must(n.t, last[0].end(patience))

		since = n.onServer(export + "; " + nfsExport)
		for _, p := range []*pod{first[1], last[1]} {
			n.awaitReport(p.Volume, "well", since, reportLimit)
			must(n.t, p.write(patience))
			must(n.t, p.end(patience))
		}
	})
}
