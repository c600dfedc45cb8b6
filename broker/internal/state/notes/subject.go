package notes

import (
	"github.com/csiward/csiward/plugins/policy"
)

// SubjectOf returns the volume or snapshot that a request is about.
func SubjectOf(methodName string, r *policy.Request) Subject {
	switch {
	case methodName == policy.CreateVolume:
		return Subject{Kind: Volume, Name: r.Name}
	case r.Name != "":
		return Subject{Kind: Snapshot, Name: r.Name}
	case r.SnapshotId != "":
		return Subject{Kind: Snapshot, ID: r.SnapshotId}
	case r.VolumeId != "":
		return Subject{Kind: Volume, ID: r.VolumeId}
	default:
		return Subject{}
	}
}
