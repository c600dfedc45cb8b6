package statedir

const policiesFile = "policies.json"

// PolicyNames returns the names of the policies that the last broker ran with,
// so that bypass can tell a mistyped one while no broker runs.
func (d Dir) PolicyNames() ([]string, error) { return Load[[]string](d, policiesFile) }

// SavePolicyNames records the names.
func (d Dir) SavePolicyNames(names []string) error { return Save(d, policiesFile, names) }
