package register

import (
	"context"
	"time"

	kubelet "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

// replyLimit is how long a socket that is being removed may go on answering.
const replyLimit = 5 * time.Second

// service answers kubelet on one socket, and reports its calls until ended.
type service struct {
	kubelet.UnimplementedRegistrationServer
	config    Config
	ended     <-chan struct{}
	infoCalls chan struct{}
	statuses  chan *kubelet.RegistrationStatus
}

func (s *service) GetInfo(context.Context, *kubelet.InfoRequest) (*kubelet.PluginInfo, error) {
	select {
	case s.infoCalls <- struct{}{}:
	case <-s.ended:
	}
	return &kubelet.PluginInfo{
		Type: kubelet.CSIPlugin, Name: s.config.DriverName, Endpoint: s.config.Path,
		// kubelet asks only for major version 1, whatever the driver's spec.
		SupportedVersions: []string{"1.0.0"},
	}, nil
}

func (s *service) NotifyRegistrationStatus(_ context.Context, status *kubelet.RegistrationStatus) (*kubelet.RegistrationStatusResponse, error) {
	select {
	case s.statuses <- status:
	case <-s.ended:
	}
	return &kubelet.RegistrationStatusResponse{}, nil
}
