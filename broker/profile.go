package broker

import (
	"errors"
	"fmt"
	"strings"

	"github.com/csiward/csiward/broker/internal/config/profile"
	"github.com/csiward/csiward/broker/internal/config/yamldoc"
	"github.com/csiward/csiward/broker/internal/ops/report"
)

// ListProfiles reports the profiles, and the drivers that they are for.
func ListProfiles() Report { return Report{report.Profiles{Profiles: profile.All()}} }

// ShowProfile reports a profile, by its own name or its driver's. The text is a
// config that does the same. Part is node, controller, or empty for both.
func ShowProfile(name, part string) (Report, error) {
	p := profile.Find(name)
	switch {
	case strings.EqualFold(name, profile.Auto):
		return Report{}, errors.New("auto stands for the running driver's profile, which csiward status names; give that name, or the driver's")
	case p == nil:
		return Report{}, errors.New(profile.Unknown(name, profile.Names()))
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
