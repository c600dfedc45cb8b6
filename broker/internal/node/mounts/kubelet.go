package mounts

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// maxVolData bounds what is read of a file that has a few hundred bytes.
const maxVolData = 64 << 10

// Where kubelet keeps CSI volumes: below a pod's directory, and below its own.
const (
	targetsDir = "volumes/kubernetes.io~csi"
	csiDir     = "plugins/kubernetes.io/csi"
)

// Target is a mount at one of kubelet's target paths.
type Target struct {
	// MountID tells it from an earlier mount at the same path.
	MountID int
	Path    string
	Block   bool
}

// Targets returns the mounts at kubelet's target paths, whichever driver made them.
func (t *Table) Targets() (found []Target) {
	var lines []*line
	if t.search(time.Now().Add(lookTimeout), func(_ *reading, x *index) { lines = slices.Clone(x.byPoint.lines) }) != nil {
		return nil
	}
	for _, l := range lines {
		above := filepath.Dir(filepath.Dir(l.point))
		block := strings.HasSuffix(above, "/volumeDevices/publish")
		if block || strings.HasSuffix(l.point, "/mount") && strings.HasSuffix(above, "/volumes/kubernetes.io~csi") {
			found = append(found, Target{int(l.id), l.point, block}) //nolint:gosec // as Mount.ID
		}
	}
	return found
}

// VolumeData is what kubelet has noted of a target.
type VolumeData struct {
	Driver string `json:"driverName"`
	Volume string `json:"volumeHandle"`
	// Lifecycle is Persistent or Ephemeral.
	Lifecycle string `json:"volumeLifecycleMode"`
	// Written is when kubelet last began to publish there.
	Written time.Time `json:"-"`
}

// VolumeData reads kubelet's vol_data.json for the target. It lies outside the mount.
func (t *Table) VolumeData(target Target) (VolumeData, error) {
	dir := filepath.Dir(target.Path)
	if target.Block { // volumeDevices/publish/PV/POD has its file in volumeDevices/PV/data
		dir = filepath.Join(dir, "..", "..", filepath.Base(dir), "data")
	}
	if t.lookers.hung(target.Path) {
		return VolumeData{}, errHungParent
	}
	return bounded(&t.lookers, target.Path, time.Now().Add(lookTimeout), func() (VolumeData, error) { return readVolumeData(dir) })
}

func readVolumeData(dir string) (data VolumeData, _ error) {
	file, err := os.Open(filepath.Join(dir, "vol_data.json")) //nolint:gosec // beside a mount of kubelet's
	if err != nil {
		return data, err
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil {
		data.Written = info.ModTime()
	}
	err = json.NewDecoder(io.LimitReader(file, maxVolData)).Decode(&data)
	return data, err
}

// Compare orders targets by path.
func (t Target) Compare(other Target) int { return strings.Compare(t.Path, other.Path) }
