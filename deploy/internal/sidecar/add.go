package sidecar

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/csiward/csiward/broker"
	"github.com/csiward/csiward/deploy/internal/bundle"
	"github.com/csiward/csiward/deploy/internal/wiring"
	"github.com/csiward/csiward/deploy/internal/yamledit"
)

// Paths in the sidecar, and the volumes that it brings.
const (
	socketDir = "/csi"
	stateDir  = "/var/lib/csiward"
	configDir = "/etc/csiward"
	tokenDir  = "/var/run/secrets/kubernetes.io/serviceaccount" //nolint:gosec // a path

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

// newContainer writes YAML, as all of this package does, because Kubernetes' own types would add empty fields to the manifests.
func (w *Workload) newContainer(found *wiring.Wiring, image string) *yamledit.Node {
	args := []string{
		"serve", "--config=" + path.Join(configDir, bundle.ConfigKey),
		listenFlag + "unix://" + path.Join(socketDir, found.Front), instanceFlag + "unix://" + path.Join(socketDir, w.record.Socket),
	}
	if found.Pods.Host != "" {
		args = append(args, mountsFlag)
	}
	// All containers get SIGTERM together, and a driver's preStop hook may wait
	// for calls. But an init container gets it only once the others have ended.
	if !found.IsInit {
		args = append(args, "--linger")
	}
	node := yamledit.Literal(`
name: csiward
image: %q
command: [csiward]
args: []
env:
  - {name: %s, value: %q}
  - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
resources: {requests: {cpu: 10m, memory: %s}}
securityContext:
  runAsUser: %d
  privileged: false
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
livenessProbe: {exec: {command: [csiward, health]}, periodSeconds: 30, timeoutSeconds: 20, failureThreshold: 5}
readinessProbe: {exec: {command: [csiward, health, --ready]}, periodSeconds: 10, timeoutSeconds: 10, failureThreshold: 3}
volumeMounts: [{name: %q, mountPath: %s}]
terminationMessagePolicy: FallbackToLogsOnError
`, image, stateVariable, stateDirOf(found), quantity(broker.BaseMemory), found.User, found.Socket.Volume, socketDir)
	node.Set("args", yamledit.From(args))
	setIfAny(node.Items("volumeMounts")[0], "subPath", strings.TrimPrefix(path.Dir("/"+found.Socket.Path), "/"))
	security := node.Get("securityContext")
	// Root needs DAC_OVERRIDE to dial another user's socket. It is kept and not added, since an admission policy may refuse any addition.
	if found.AnyUser {
		security.Set("capabilities", yamledit.Literal(
			"drop: [AUDIT_WRITE, CHOWN, FOWNER, FSETID, KILL, MKNOD, NET_BIND_SERVICE, NET_RAW, SETFCAP, SETGID, SETPCAP, SETUID, SYS_CHROOT]"))
	}
	// SELinux lets no confined container dial a privileged one's socket.
	if found.Privileged {
		security.Set("seLinuxOptions", yamledit.Literal("type: spc_t"))
	}
	for _, key := range []string{"runAsGroup", "runAsNonRoot", "seLinuxOptions"} {
		if own := found.Driver.Get("securityContext", key); own != nil && !own.IsNull() && security.Get(key) == nil {
			if key == "runAsNonRoot" {
				own = yamledit.From(wiring.IsTrue(own.Value))
			}
			security.Set(key, own.Copy())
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

// How the sidecar mounts a volume, as further keys of the mount.
const (
	writable  = ""
	readOnly  = "readOnly: true"
	following = "readOnly: true, mountPropagation: HostToContainer"
)

// What a volume is made of, as the key that follows its name.
const (
	emptyDir = "emptyDir: {}"
	// token is what Kubernetes would mount for the service account, whatever automountServiceAccountToken says.
	token = `projected: {sources: [
	  {serviceAccountToken: {path: token}},
	  {configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}},
	  {downwardAPI: {items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]}}]}`
)

func hostDir(dir string) string {
	return fmt.Sprintf("hostPath: {path: %q, type: DirectoryOrCreate}", dir)
}

// optionalConfigMap may be missing: without it the broker still serves, from its last good config.
func optionalConfigMap(name string) string {
	return fmt.Sprintf("configMap: {name: %q, optional: true}", name)
}

func volume(name, source string) *yamledit.Node {
	return yamledit.Literal("{name: %s, %s}", name, source)
}

// mount gives the pod the volume, in place of one of that name, and the sidecar the mount unless it has one.
func (w *Workload) mount(name, source, at, how string) {
	addItem(w.spec, "volumes", volume(name, source)).Become(volume(name, source))
	addItem(w.container(), "volumeMounts", yamledit.Literal("{name: %s, mountPath: %q, %s}", name, at, how))
}

func (w *Workload) mountVolumes(found *wiring.Wiring) {
	w.mount(configVolume, optionalConfigMap(w.record.ID), configDir, readOnly)
	// Until a token is needed, an empty directory in its place keeps the driver's from the broker.
	w.mount(tokenVolume, emptyDir, tokenDir, readOnly)
	switch {
	case !found.Node:
		w.mount(stateVolume, emptyDir, stateDir, writable)
	case stateDirOf(found) == stateDir:
		// The socket's path tells apart workloads of the same name, since a manifest may leave out the namespace.
		dir := path.Join(stateDir, objectName(strings.ReplaceAll(w.object.Text("metadata", "name"), "/", "-"), shortHash(found.Socket.Host)))
		w.mount(stateVolume, hostDir(dir), stateDir, writable)
	}
	if found.Pods.Host != "" {
		w.mount(podsVolume, hostDir(found.Pods.Host), found.Pods.At, following)
	}
	if found.Staging.Host != "" {
		w.mount(stagingVolume, hostDir(found.Staging.Host), found.Staging.At, following)
	}
}

// Repair points at the broker the callers of an injected workload that pass it by, as they do once
// the driver's own manifest is applied over it. It returns their names. With an error it has changed nothing.
func (w *Workload) Repair() (callers []string, err error) {
	found, err := wiring.ReadPassing(w.spec, w.container(), path.Join(socketDir, w.record.Socket), w.record.Front, w.record.Driver)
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
