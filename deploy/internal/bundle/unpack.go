package bundle

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/csiward/csiward/broker"
)

// Unpack is [Load] for what ConfigMaps hold, which it writes to dir.
func Unpack(ctx context.Context, files Files, dir string, node bool) (*Bundle, error) {
	for key, data := range files {
		if !keyForm.MatchString(key) {
			continue
		}
		if err := os.WriteFile(filepath.Join(dir, key), data, 0o600); err != nil {
			return nil, err
		}
	}
	file := filepath.Join(dir, ConfigKey)
	// Loading starts a program, and whoever can edit a ConfigMap must not choose one on this machine.
	for _, program := range broker.Programs(placeholderFlags(file, node)) {
		if !strings.HasPrefix(filepath.Clean(program), imageDir) {
			return nil, fmt.Errorf("%s names the program %q, which is not under %s", file, program, imageDir)
		}
	}
	return Load(ctx, file, node)
}
