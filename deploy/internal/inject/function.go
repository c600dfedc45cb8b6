package inject

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/csiward/csiward/deploy/internal/yamledit"
)

// withFunctionConfig reads the options that Kustomize passes in a ResourceList.
// They fill in what the flags leave out.
func withFunctionConfig(o Options, documents *yamledit.Node) (Options, error) {
	for _, document := range documents.Children {
		config := document.Get("functionConfig")
		settings := cmp.Or(config.Get("spec"), config.Get("data"))
		if document.Text("kind") != "ResourceList" || settings == nil {
			continue
		}
		for _, setting := range settings.Children {
			if err := o.set(setting); err != nil {
				return o, fmt.Errorf("functionConfig: %q %w", setting.Key, err)
			}
		}
	}
	return o, nil
}

func (o *Options) set(setting *yamledit.Node) error {
	text := setting.Text()
	if !setting.Is(yamledit.Scalar) {
		return errors.New("must be a single value")
	}
	switch setting.Key {
	case "nodeConfig":
		o.NodeConfig = cmp.Or(o.NodeConfig, text)
	case "controllerConfig":
		o.ControllerConfig = cmp.Or(o.ControllerConfig, text)
	case "image":
		o.Image = cmp.Or(o.Image, text)
	case "pullSecret":
		o.PullSecret = cmp.Or(o.PullSecret, text)
	case "namespace":
		o.Namespace = cmp.Or(o.Namespace, text)
	case "httpPort":
		port, err := strconv.Atoi(text)
		if err != nil {
			return fmt.Errorf("is %q; write a port, or 0 for no HTTP", text)
		}
		o.HTTPPort = cmp.Or(o.HTTPPort, &port)
	case "driverContainer":
		if len(o.DriverContainers) == 0 {
			o.DriverContainers = strings.Split(text, ",")
		}
	case "remove", "strict":
		on, err := strconv.ParseBool(text)
		if err != nil {
			return fmt.Errorf("is %q; write true or false", text)
		}
		o.Remove = o.Remove || on && setting.Key == "remove"
		o.Strict = o.Strict || on && setting.Key == "strict"
	default:
		return errors.New("is not a setting; use nodeConfig, controllerConfig, image, pullSecret, httpPort, namespace, driverContainer, strict or remove")
	}
	return nil
}
