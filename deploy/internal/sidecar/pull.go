package sidecar

import "github.com/csiward/csiward/deploy/internal/yamledit"

const dockerConfigDir = "/etc/csiward-pull-secret"

// SetPullSecret gives the broker the credentials in a Secret of the type that imagePullSecrets takes.
func (w *Workload) SetPullSecret(name string) {
	if present := w.spec.Get("volumes").Named(pullVolume); present != nil {
		present.Get("secret").Set("secretName", yamledit.String(name))
		return
	}
	// The Secret is optional, since its loss must not keep the driver's pod from starting.
	secret := secretSource{Name: name, Optional: true, Items: []keyPath{{".dockerconfigjson", "config.json"}}}
	w.spec.Get("volumes").Append(yamledit.From(volume{Name: pullVolume, Secret: secret}))
	ensureList(w.container(), "volumeMounts").Append(yamledit.From(volumeMount{Name: pullVolume, MountPath: dockerConfigDir, ReadOnly: true}))
	ensureList(w.container(), "env").Append(yamledit.From(variable{Name: "DOCKER_CONFIG", Value: dockerConfigDir}))
}
