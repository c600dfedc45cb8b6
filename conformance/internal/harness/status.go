package harness

import (
	"context"
	"encoding/json"
	"fmt"
)

// Status is the part of `csiward status` that scripts read.
type Status struct {
	Drivers []struct {
		Instances  []Instance  `json:"instances"`
		Held       []Held      `json:"held"`
		SickMounts []SickMount `json:"sickMounts"`
	} `json:"drivers"`
	Running []Running `json:"running"`
}

// Instance is one socket file of the driver.
type Instance struct {
	ID    string `json:"id"`
	State string `json:"state"`
}

// Held is a volume whose set-up calls a policy refuses.
type Held struct {
	VolumeID string `json:"volumeId"`
}

// SickMount is a published mount that is not well.
type SickMount struct {
	VolumeID  string `json:"volumeId"`
	Path      string `json:"path"`
	Condition string `json:"condition"`
}

// Running is a call that waits in the broker or runs at the driver.
type Running struct {
	Method     string  `json:"method"`
	VolumeID   string  `json:"volumeId"`
	State      string  `json:"state"`
	AgeSeconds float64 `json:"ageSeconds"`
}

// Queued reports whether a policy keeps the call waiting.
func (r Running) Queued() bool { return r.State == "queued" }

// Status runs `csiward status`.
func (b *Broker) Status(ctx context.Context) (status Status, err error) {
	text, err := b.Command(ctx, "status", "-o", "json")
	if err != nil {
		return status, err
	}
	if err := json.Unmarshal(text, &status); err != nil {
		return status, fmt.Errorf("reading csiward status: %w", err)
	}
	return status, nil
}

// Running returns the calls that the broker has not finished.
func (b *Broker) Running(ctx context.Context) ([]Running, error) {
	status, err := b.Status(ctx)
	return status.Running, err
}

// NextServing waits until an instance with another ID than previous takes new work, and returns its ID.
func (b *Broker) NextServing(ctx context.Context, previous string) (id string, err error) {
	err = Wait(ctx, "another instance to serve", func() (bool, error) {
		status, err := b.Status(ctx)
		for _, driver := range status.Drivers {
			for _, instance := range driver.Instances {
				if instance.State == "serving" && instance.ID != previous {
					id = instance.ID
				}
			}
		}
		return id != "", err
	})
	return id, err
}
