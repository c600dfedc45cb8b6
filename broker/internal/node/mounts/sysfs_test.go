package mounts

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestSysfsShowsWhatADiskIsMadeOfAndItsState(t *testing.T) {
	dir := t.TempDir()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	for file, text := range map[string]string{
		"sda/dev": "8:0", "sda/size": "2048", "sda/sda2/dev": "8:2", "sda/sda2/partition": "2", "sdb/dev": "8:16",
		"sdc/dev": "8:32", "sdc/holders/.keep": "", "sdd/dev": "8:48", "sda/sda2/holders/.keep": "", "dm-0/dm/uuid": "LVM-a",
		"dm-2/dev": "253:2", "dm-2/slaves/.keep": "", "dm-2/dm/uuid": "mpath-36", "sdd/size": "2048", "sdd/device/state": "transport-offline",
		"dm-0/dev": "253:0", "dm-0/slaves/.keep": "", "dm-1/dev": "253:1", "dm-1/slaves/.keep": "", "block/.keep": "",
	} {
		must(os.MkdirAll(filepath.Dir(filepath.Join(dir, file)), 0o700))
		must(os.WriteFile(filepath.Join(dir, file), []byte(text+"\n"), 0o600))
	}
	for link, to := range map[string]string{
		"block/8:0": "sda", "block/8:2": "sda/sda2", "block/8:16": "sdb", "block/253:0": "dm-0", "block/253:1": "dm-1",
		"dm-0/slaves/sda2": "sda/sda2", "dm-1/slaves/sda2": "sda/sda2", "sda/sda2/holders/dm-0": "dm-0",
		"block/8:32": "sdc", "block/8:48": "sdd", "block/253:2": "dm-2", "dm-2/slaves/sdc": "sdc", "dm-2/slaves/sdd": "sdd", "sdc/holders/dm-2": "dm-2",
	} {
		must(os.Symlink(filepath.Join(dir, to), filepath.Join(dir, link)))
	}
	s := Sysfs(filepath.Join(dir, "block"))
	// 253:1 is another logical volume of the node's volume group, as an LVM driver hands out.
	for lower, want := range map[string]bool{"253:0": true, "8:2": true, "8:0": true, "253:1": false, "8:16": false, "9:9": false} {
		if got := s.RestsOn("253:0", lower); got != want {
			t.Errorf("the root rests on %s: got %t", lower, got)
		}
	}
	if got, gone := s.Device("8:0"), s.Device("9:9"); got != (Device{Bytes: 1 << 20}) || gone != (Device{Lost: true}) {
		t.Errorf("got %+v and %+v", got, gone)
	}
	if offline, hidden := s.Device("8:48"), Sysfs(t.TempDir()).Device("8:0"); offline != (Device{Bytes: 1 << 20, Offline: true}) || hidden != (Device{}) {
		t.Errorf("got %+v and %+v", offline, hidden)
	}
	for device, want := range map[string]string{"8:32": "8:32 8:48 253:2", "253:2": "8:32 8:48 253:2", "253:0": "253:0", "8:2": "8:2"} {
		if got := strings.Join(s.Ways(device), " "); got != want {
			t.Errorf("the ways to %s are %s", device, got)
		}
	}
}
