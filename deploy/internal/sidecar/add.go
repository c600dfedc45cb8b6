package sidecar

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/csiward/csiward/deploy/internal/bundle"
	"github.com/csiward/csiward/deploy/internal/wiring"
	"github.com/csiward/csiward/deploy/internal/yamledit"
)

// Paths in the sidecar, and the volumes that it brings.
const (
	socketDir  = "/csi"
	stateDir   = "/var/lib/csiward"
	configDir  = "/etc/csiward"
	configFile = bundle.ConfigKey
	tokenDir   = "/var/run/secrets/kubernetes.io/serviceaccount" //nolint:gosec // a path

	configVolume  = "csiward-config"
	stateVolume   = "csiward-state"
	tokenVolume   = "csiward-token"
	pullVolume    = "csiward-pull-secret"
	podsVolume    = "csiward-pods"
	stagingVolume = "csiward-staging"
	devVolume     = "csiward-dev"

	stateVariable = "CSIWARD_STATE_DIR"
)

var plainName = regexp.MustCompile(`^[\w.-]+$`)

func ownVolumes() []string {
	return []string{configVolume, stateVolume, tokenVolume, pullVolume, podsVolume, stagingVolume, devVolume}
}

// Add gives the workload the sidecar, without HTTP or API access. With an error,
// which may be [wiring.ErrNoDriver], it has changed nothing. A container
// with one of the names in drivers is taken for the driver.
func (w *Workload) Add(image string, drivers []string) (warnings []string, err error) {
	if w.HasSidecar() {
		return nil, fmt.Errorf("it has a container named %s that inject did not add", containerName)
	}
	found, err := wiring.Read(w.spec, drivers)
	if err == nil {
		err = w.checkRoom(found)
	}
	if err != nil {
		return nil, err
	}
	w.record = &record{
		Version: recordVersion, Role: controllerRole, ID: objectName(containerName, w.object.Text("kind"), w.object.Text("metadata", "name")),
		Socket: path.Base(found.Socket.Path), Front: found.Front,
	}
	if name := found.Driver.Text("name"); slices.Contains(drivers, name) {
		w.record.Driver = name
	}
	if found.Node {
		w.record.Role = nodeRole
	}
	found.Redirect(&w.record.Redirection)
	w.spec.Get("containers").Append(w.newContainer(found, image))
	w.mountVolumes(found)
	w.save()

	if found.Node && found.Pods.Host == "" {
		found.Warnings = append(found.Warnings, "the driver does not share kubelet's pods directory, so the broker sees no mounts and undoes nothing")
	}
	if found.Pods.Host != "" && found.User != 0 {
		found.Warnings = append(found.Warnings, fmt.Sprintf("the broker runs as user %d, like the driver; it undoes nothing in directories of kubelet that this user cannot enter", found.User))
	}
	return found.Warnings, nil
}

func (w *Workload) checkRoom(found *wiring.Wiring) error {
	annotations := w.object.Get("metadata", "annotations")
	switch {
	case w.object.Text("metadata", "name") == "":
		return errors.New("it has no name, which its ConfigMap needs")
	case annotations != nil && !annotations.IsNull() && !annotations.Is(yamledit.Mapping):
		return errors.New("its annotations are not a mapping")
	case !plainName.MatchString(found.Front) || len(path.Join(socketDir, found.Front)) > wiring.MaxSocketPath:
		return fmt.Errorf("the socket's name %q would not work as the broker's flag; use a short one of letters, digits, dots and dashes", path.Base(found.Socket.Path))
	}
	for _, name := range ownVolumes() {
		if w.spec.Get("volumes").Named(name) != nil {
			return fmt.Errorf("it has a volume named %s that inject did not add", name)
		}
	}
	return nil
}

func (w *Workload) newContainer(found *wiring.Wiring, image string) *yamledit.Node {
	c := container{
		Name: containerName, Image: image, Command: []string{"csiward"},
		Args: []string{
			"serve", "--config=" + path.Join(configDir, configFile),
			listenFlag + "unix://" + path.Join(socketDir, found.Front), instanceFlag + "unix://" + path.Join(socketDir, w.record.Socket),
		},
		Env: []variable{
			{Name: stateVariable, Value: stateDirOf(found)},
			{Name: "NODE_NAME", ValueFrom: fieldSource{FieldRef: fieldRef{"spec.nodeName"}}},
		},
		Resources: resources{quantities{CPU: "10m", Memory: quantity(bundle.BaseMemory).String()}},
		SecurityContext: securityContext{
			RunAsUser: found.User, ReadOnlyRootFilesystem: true,
			Capabilities: capabilities{[]string{"ALL"}}, SeccompProfile: typeOnly{"RuntimeDefault"},
		},
		LivenessProbe:  probe{command{[]string{"csiward", "health"}}, 30, 20, 5},
		ReadinessProbe: probe{command{[]string{"csiward", "health", "--ready"}}, 10, 10, 3},
		VolumeMounts:   []volumeMount{{Name: found.Socket.Volume, MountPath: socketDir, SubPath: strings.TrimPrefix(path.Dir("/"+found.Socket.Path), "/")}},
		Termination:    "FallbackToLogsOnError",
	}
	if found.Pods.Host != "" {
		c.Args = append(c.Args, mountsFlag)
	}
	// All containers get SIGTERM together, and a driver's preStop hook may wait
	// for calls. But an init container gets it only once the others have ended.
	if !found.IsInit {
		c.Args = append(c.Args, "--linger")
	}
	// SELinux lets no confined container dial a privileged one's socket.
	if found.Privileged {
		c.SecurityContext.SELinuxOptions = typeOnly{"spc_t"}
	}
	node := yamledit.From(c)
	for _, key := range []string{"runAsGroup", "runAsNonRoot", "seLinuxOptions"} {
		if own := found.Driver.Get("securityContext", key); own != nil && !own.IsNull() && node.Get("securityContext", key) == nil {
			if key == "runAsNonRoot" {
				own = yamledit.From(wiring.IsTrue(own.Value))
			}
			node.Get("securityContext").Set(key, own.Copy())
		}
	}
	return node
}

// stateDirOf chooses the state directory. kubelet creates a host path that only root can write, so
// for any other user it lies in the socket's directory, which that user is sure to be able to write.
func stateDirOf(found *wiring.Wiring) string {
	if found.Node && found.User != 0 {
		return path.Join(socketDir, strings.TrimSuffix(found.Front, ".sock")+"-state")
	}
	return stateDir
}

// mount gives the pod the volume, in place of one of that name, and the sidecar the mount unless it has one.
func (w *Workload) mount(v volume, m volumeMount) {
	if volumes := ensureList(w.spec, "volumes"); volumes.Named(v.Name) == nil {
		volumes.Append(yamledit.From(v))
	} else {
		volumes.Named(v.Name).Become(yamledit.From(v))
	}
	m.Name = v.Name
	if mounts := ensureList(w.container(), "volumeMounts"); mounts.Named(v.Name) == nil {
		mounts.Append(yamledit.From(m))
	}
}

func (w *Workload) mountVolumes(found *wiring.Wiring) {
	// Without its ConfigMap the broker still serves, from its last good config.
	w.mount(volume{Name: configVolume, ConfigMap: configMapSource{Name: w.record.ID, Optional: true}}, volumeMount{MountPath: configDir, ReadOnly: true})
	w.mount(token(false), volumeMount{MountPath: tokenDir, ReadOnly: true})
	switch {
	case !found.Node:
		w.mount(volume{Name: stateVolume, EmptyDir: &struct{}{}}, volumeMount{MountPath: stateDir})
	case stateDirOf(found) == stateDir:
		// The socket's path tells apart workloads of the same name, since a manifest may leave out the namespace.
		dir := path.Join(stateDir, objectName(strings.ReplaceAll(w.object.Text("metadata", "name"), "/", "-"), shortHash(found.Socket.Host)))
		w.mount(volume{Name: stateVolume, HostPath: hostPath{dir, "DirectoryOrCreate"}}, volumeMount{MountPath: stateDir})
	}
	names := []string{podsVolume, stagingVolume}
	for i, dir := range []wiring.HostDir{found.Pods, found.Staging} {
		if dir.Host != "" {
			w.mount(volume{Name: names[i], HostPath: hostPath{dir.Host, "DirectoryOrCreate"}}, volumeMount{MountPath: dir.At, ReadOnly: true, MountPropagation: "HostToContainer"})
		}
	}
}

// token is what Kubernetes would mount for the service account, whatever
// automountServiceAccountToken says. Where none is needed, an empty directory
// in its place keeps the driver's token from the broker.
func token(needed bool) volume {
	if !needed {
		return volume{Name: tokenVolume, EmptyDir: &struct{}{}}
	}
	return volume{Name: tokenVolume, Projected: projected{[]projection{
		{ServiceAccountToken: keyPath{Path: "token"}},
		{ConfigMap: configMapSource{Name: "kube-root-ca.crt", Items: []keyPath{{"ca.crt", "ca.crt"}}}},
		{DownwardAPI: downwardAPI{[]fieldSource{{"namespace", fieldRef{"metadata.namespace"}}}}},
	}}}
}

// Repair points at the broker the callers of an injected workload that pass it by, as they do once
// the driver's own manifest is applied over it. It returns their names. With an error it has changed nothing.
func (w *Workload) Repair() (callers []string, err error) {
	found, err := wiring.ReadPassing(w.spec, wiring.Broker{
		Container: containerName, Socket: path.Join(socketDir, w.record.Socket), Front: w.record.Front, Driver: w.record.Driver,
	})
	if err != nil || len(found.Callers) == 0 {
		return nil, err
	}
	found.Redirect(&w.record.Redirection)
	w.save()
	return found.Callers, nil
}

// CheckDriver returns an error if an injected workload's sidecar does not suit the container that drivers
// names. It is not changed in place, because the state directory and the config depend on that container too.
func (w *Workload) CheckDriver(drivers []string) error {
	if !slices.ContainsFunc(drivers, w.HasContainer) || slices.Contains(drivers, w.record.Driver) {
		return nil
	}
	fresh, err := Open(w.object.Copy())
	if err != nil {
		return err
	}
	fresh.Remove()
	if _, err := fresh.Add(w.Image(), drivers); err != nil {
		return fmt.Errorf("--driver-container does not fit it: %w", err)
	}
	user := func(w *Workload) string { return w.container().Text("securityContext", "runAsUser") }
	if user(fresh) != user(w) || fresh.Flags().SeesMounts != w.Flags().SeesMounts {
		return errors.New("its sidecar has another user or other mounts than --driver-container would give it; run inject --remove, and inject the result")
	}
	return nil
}
