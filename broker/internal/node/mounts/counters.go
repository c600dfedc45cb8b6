package mounts

import (
	"bufio"
	"io"
	"strconv"
	"strings"
	"time"
)

// counters is what the kernel has counted for one NFS mount or SMB share. Reading them asks no server.
type counters struct {
	server string
	// bytes have been read and written, in that many transfers, which took millis. Only NFS counts those two.
	bytes, transfers, millis uint64
	// requests have been made of an SMB share, answered or not. Reads and writes are left out, since they go on for long after a server has frozen.
	requests uint64
	// disconnected is set while the SMB client has no connection to the share.
	disconnected bool
}

// busySince reports whether data has moved. Where the kernel says how long it took, it must have been slow:
// a quick neighbour holds up no probe, and must not hide an export that hangs.
func (c counters) busySince(old counters) bool {
	return c.bytes > old.bytes && c.millis-old.millis >= (c.transfers-old.transfers)*uint64(slow/time.Millisecond)
}

// nfsCounters reads /proc/self/mountstats, by mount point.
func nfsCounters(text io.Reader) map[string]counters {
	all, point := map[string]counters{}, ""
	for lines := bufio.NewScanner(text); lines.Scan(); {
		if point == "" && !strings.Contains(lines.Text(), " with fstype nfs") {
			continue
		}
		f, c := strings.Fields(lines.Text()), all[point]
		switch {
		case len(f) < 8:
			continue
		case f[0] == "device":
			if point, c = f[4], (counters{server: nfsServer(unescape(f[1]))}); f[7] != "nfs" && f[7] != "nfs4" {
				point = ""
				continue
			}
		case f[0] == "bytes:":
			c.bytes = number(f[5]) + number(f[6])
		case (f[0] == "READ:" || f[0] == "READ_PLUS:" || f[0] == "WRITE:") && len(f) > 8:
			c.transfers, c.millis = c.transfers+number(f[1]), c.millis+number(f[8])
		}
		if point != "" {
			all[point] = c
		}
	}
	return all
}

// smbCounters reads /proc/fs/cifs/Stats, by share. It has a share once for each login, and does not say whose
// each is. So a share is disconnected only if all are.
func smbCounters(text io.Reader) map[string]counters {
	all, share := map[string]counters{}, ""
	for lines := bufio.NewScanner(text); lines.Scan(); {
		line := lines.Text()
		if _, name, found := strings.Cut(line, `) \\`); found {
			name, _, down := strings.Cut(name, "\tDISCONNECTED")
			var server string
			server, share = smbShare(name)
			earlier, again := all[share]
			all[share] = counters{server: server, bytes: earlier.bytes, requests: earlier.requests, disconnected: down && (!again || earlier.disconnected)}
			continue
		}
		switch f, c := strings.Fields(line), all[share]; {
		case share == "":
		case len(f) == 6 && f[0] == "Bytes":
			c.bytes += number(f[2]) + number(f[5])
			all[share] = c
		case len(f) > 1 && f[0] == "SMBs:":
			c.requests += number(f[1])
			all[share] = c
		case len(f) > 1 && (f[0] == "Reads:" || f[0] == "Writes:"):
			c.requests -= number(f[1])
			all[share] = c
		}
	}
	return all
}

// smbLoggedIn reports whether /proc/fs/cifs/DebugData has the share in a session that works. Each session
// lists IPC$ first, which is connected anew after each login.
func smbLoggedIn(text, share string) bool {
	for _, session := range strings.Split(text, ") IPC: ")[1:] {
		entries := strings.Split(session, `) \\`)
		if ipc := entries[0]; !strings.HasPrefix(ipc, `\\`) || strings.Contains(ipc, "\tDISCONNECTED") {
			continue
		}
		for _, entry := range entries[1:] {
			name, _, _ := strings.Cut(entry, " Mounts: ")
			if _, listed := smbShare(name); listed == share {
				return true
			}
		}
	}
	return false
}

func number(text string) uint64 {
	n, _ := strconv.ParseUint(text, 10, 64) // a counter that cannot be read stands still
	return n
}

func nfsServer(source string) string {
	server, _, _ := strings.Cut(source, ":/")
	return server
}

// smbShare takes //SERVER/SHARE/FOLDER apart. Slashes may lean either way, and case does not count.
func smbShare(source string) (server, share string) {
	server, rest, _ := strings.Cut(strings.TrimLeft(strings.ToLower(strings.ReplaceAll(source, `\`, "/")), "/"), "/")
	share, _, _ = strings.Cut(rest, "/")
	return server, server + "/" + share
}
