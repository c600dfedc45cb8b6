package broker

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/config/profile"
	"github.com/csiward/csiward/broker/internal/config/yamldoc"
	"github.com/csiward/csiward/broker/internal/ops/report"
)

// ListProfiles reports the profiles, and the drivers that they are for. With a config file, its own are among them.
func ListProfiles(configFile string) (Report, error) {
	all, err := config.ReadProfiles(configFile)
	return Report{report.Profiles{Profiles: all}}, err
}

// ShowProfile reports a profile, by its own name, its driver's or its file's. The text is
// a config that does the same. Part is node, controller, or empty for both.
func ShowProfile(configFile, name, part string) (Report, error) {
	p, err := findProfile(configFile, name)
	if err != nil {
		return Report{}, err
	}
	switch part = strings.ToLower(part); part {
	case "":
		return Report{p}, nil
	case "node", "controller":
		return Report{p.Only(part == "node")}, nil
	default:
		return Report{}, fmt.Errorf("a profile has no part %s; use node or controller", yamldoc.Quote(part))
	}
}

func findProfile(configFile, name string) (*profile.Profile, error) {
	all, err := config.ReadProfiles(configFile)
	if err != nil {
		return nil, err
	}
	path, _ := filepath.Abs(name)
	listed := slices.IndexFunc(all, func(p *profile.Profile) bool { return p.File != "" && p.File == path })
	switch {
	case listed >= 0:
		return all[listed], nil
	case profile.IsFile(name) || strings.Contains(name, "/"):
		return config.ReadProfile(name)
	case strings.EqualFold(name, profile.Auto):
		return nil, errors.New("auto stands for the running driver's profile, which csiward status names; give that name, or the driver's")
	case all.Find(name) != nil:
		return all.Find(name), nil
	case configFile == "":
		return nil, errors.New(profile.Unknown(name, all.Names()) + ". For one of your own, give its file, or --config")
	default:
		return nil, errors.New(profile.Unknown(name, all.Names()))
	}
}
