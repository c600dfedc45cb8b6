package state

import "slices"

const policiesFile = "policies.json"

// PolicyNames returns the names of the policies that the last broker ran with,
// so that bypass can tell a mistyped one while no broker runs.
func (d Dir) PolicyNames() ([]string, error) { return Load[[]string](d, policiesFile) }

// SavePolicyNames records the names, if they have changed.
func (d Dir) SavePolicyNames(names []string) error {
	if old, err := d.PolicyNames(); err == nil && slices.Equal(old, names) {
		return nil
	}
	return Save(d, policiesFile, names)
}
