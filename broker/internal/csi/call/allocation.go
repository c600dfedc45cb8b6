package call

import "strings"

// shortAllocationID is how much of an allocation's ID Nomad's commands show.
const shortAllocationID = 8

// AllocationID returns the Nomad allocation that a target is for, or "".
// Nomad's targets end in /per-alloc/ID/VOLUME/USAGE.
func AllocationID(target string) string {
	_, rest, _ := strings.Cut(target, "/per-alloc/")
	id, _, _ := strings.Cut(rest, "/")
	return id
}

// IsAllocation reports whether id names the Nomad allocation of the target, in full or by its start.
func IsAllocation(id, target string) bool {
	whole := AllocationID(target)
	return len(id) >= shortAllocationID && len(id) <= len(whole) && strings.EqualFold(id, whole[:len(id)])
}
