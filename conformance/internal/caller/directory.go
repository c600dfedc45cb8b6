package caller

import (
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
)

// This file lays kubelet's directory out as the real one does, since the broker reads it.

// Target returns where the pod's volume is published.
func (k *Kubelet) Target(pod Pod) string {
	if pod.Volume.Block {
		return filepath.Join(k.devicesDir(), "publish", pod.Volume.ID, pod.Name)
	}
	return filepath.Join(k.podDir(pod), "volumes", "kubernetes.io~csi", "data", "mount")
}

// Staging returns where the volume is staged. The real kubelet puts a hash in place of its ID.
func (k *Kubelet) Staging(volume Volume) string {
	return filepath.Join(k.csiDir(), k.driverName(), volume.ID, "globalmount")
}

func (k *Kubelet) podDir(pod Pod) string { return filepath.Join(k.dir, "pods", pod.Name) }

func (k *Kubelet) csiDir() string { return filepath.Join(k.dir, "plugins", "kubernetes.io", "csi") }

func (k *Kubelet) devicesDir() string { return filepath.Join(k.csiDir(), "volumeDevices") }

func (k *Kubelet) driverName() string { return cmp.Or(k.Driver, "unnamed.csiward.io") }

func (k *Kubelet) volumeDataFile(pod Pod) string {
	if pod.Volume.Block {
		return filepath.Join(k.devicesDir(), pod.Volume.ID, "data", "vol_data.json")
	}
	return filepath.Join(filepath.Dir(k.Target(pod)), "vol_data.json")
}

// writeVolumeData comes before each publish.
func (k *Kubelet) writeVolumeData(pod Pod) error {
	data := struct {
		Driver    string `json:"driverName"`
		Volume    string `json:"volumeHandle"`
		Lifecycle string `json:"volumeLifecycleMode"`
	}{k.driverName(), pod.Volume.ID, "Persistent"}
	if pod.Inline {
		data.Lifecycle = "Ephemeral"
	}
	text, err := json.Marshal(data)
	if err != nil {
		return err
	}
	file := k.volumeDataFile(pod)
	return errors.Join(os.MkdirAll(filepath.Dir(file), 0o750), os.WriteFile(file, text, 0o600))
}

// removeTarget fails for a target that is mounted or has files in it. The pods of a raw block volume share what lies around theirs.
func (k *Kubelet) removeTarget(pod Pod) error {
	paths := []string{k.Target(pod)}
	if !pod.Volume.Block {
		paths = append(paths, k.volumeDataFile(pod), filepath.Dir(k.Target(pod)))
	}
	for _, path := range paths {
		if err := os.Remove(path); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	return nil
}

// noteContainer makes the file for the termination message of a new container. Those of earlier containers stay.
func (k *Kubelet) noteContainer(pod Pod) error {
	dir := filepath.Join(k.podDir(pod), "containers", "app")
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	file, err := os.CreateTemp(dir, "")
	if err != nil {
		return err
	}
	return file.Close()
}
