package config

// Kubernetes says what the broker uses the API server for.
type Kubernetes struct{ Events, Volumes, Attachments bool }

func kubernetesKeys(k *Kubernetes) []key {
	return []key{
		declare("events", &k.Events, boolean(), "Each intervention becomes an Event on the pod or the claim."),
		declare("attachments", &k.Attachments, boolean(), "Recorded attachments come from the cluster's VolumeAttachments."),
		declare("volumes", &k.Volumes, boolean(), "Modules can read a PersistentVolume's labels, class and claim, and explain takes its name."),
	}
}
