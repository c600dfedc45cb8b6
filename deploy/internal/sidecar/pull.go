package sidecar

import "github.com/csiward/csiward/deploy/internal/yamledit"

const dockerConfigDir = "/etc/csiward-pull-secret"

// PullSecret names the Secret that the broker has credentials from, if any.
func (w *Workload) PullSecret() string {
	return w.spec.Get("volumes").Named(pullVolume).Text("secret", "secretName")
}

// SetPullSecret gives the broker the credentials in a Secret of either type that imagePullSecrets takes.
func (w *Workload) SetPullSecret(name string) {
	// The Secret is optional, since its loss must not keep the driver's pod from starting.
	w.mount(volume{Name: pullVolume, Secret: secretSource{Name: name, Optional: true}}, volumeMount{MountPath: dockerConfigDir, ReadOnly: true})
	w.addVariable("DOCKER_CONFIG", dockerConfigDir)
}

// addVariable leaves one that the sidecar has as it is.
func (w *Workload) addVariable(name, value string) {
	if env := ensureList(w.container(), "env"); env.Named(name) == nil {
		env.Append(yamledit.From(variable{Name: name, Value: value}))
	}
}
