// Package profiles is what is known of public CSI drivers, as one YAML file
// for each. docs/drivers.md describes the format.
package profiles

import (
	"embed"
	"io/fs"
)

//go:embed *.yaml
var files embed.FS

// Files returns the profiles. A file's name, without .yaml, is the profile's.
func Files() fs.FS { return files }
