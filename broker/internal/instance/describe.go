package instance

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/csiward/csiward/broker/internal/method"
	"github.com/csiward/csiward/broker/internal/wire"
	"github.com/csiward/csiward/plugins/policy"
)

const (
	// patientLimit bounds a call that an instance must answer to be of use, and
	// briefLimit one that the broker can do without.
	patientLimit = 30 * time.Second
	briefLimit   = 3 * time.Second
)

// description is what an instance said of itself. It never changes.
type description struct {
	driver  *policy.Driver
	answers map[*method.Method]answer
}

type answer struct {
	result wire.Result
	// lasting is unset for an error that may pass. Such a call is forwarded.
	lasting      bool
	capabilities []string // sorted
}

// describe reads the plugin info and the capabilities.
func (s *Set) describe(l *link) (*description, error) {
	m := method.Find(policy.GetPluginInfo)
	result := l.ask(m, patientLimit)
	if result.Status.Code() == codes.Unimplemented {
		return nil, refusal("it does not implement GetPluginInfo, so it is not a CSI driver")
	}
	var info csi.GetPluginInfoResponse
	if err := decode(m, result, &info); err != nil {
		return nil, err
	}
	d := &description{
		driver:  &policy.Driver{Name: info.GetName(), Version: info.GetVendorVersion()},
		answers: map[*method.Method]answer{m: {result: result, lasting: true}},
	}
	for _, name := range []string{
		policy.GetPluginCapabilities, policy.ControllerGetCapabilities,
		policy.GroupControllerGetCapabilities, policy.NodeGetCapabilities,
	} {
		m := method.Find(name)
		result, asked := s.askCapabilities(l, m, d)
		if asked && transient(result) && (d.offers(m) || !l.usable()) {
			return nil, failed(m, result)
		}
		d = d.with(m, result)
	}
	return d, nil
}

// offers is false for a service that the driver disowns. Whatever it answers
// there, it is not kept waiting for it.
func (d *description) offers(m *method.Method) bool {
	has := func(service csi.PluginCapability_Service_Type) bool {
		return slices.Contains(d.driver.GetPluginCapabilities(), service.String())
	}
	switch m.Name {
	case policy.ControllerGetCapabilities:
		return has(csi.PluginCapability_Service_CONTROLLER_SERVICE)
	case policy.GroupControllerGetCapabilities:
		return has(csi.PluginCapability_Service_GROUP_CONTROLLER_SERVICE)
	default:
		return true
	}
}

// with returns a copy that has this result of a capability call.
func (d *description) with(m *method.Method, result wire.Result) *description {
	a := answer{result: result, lasting: result.Status.Code() == codes.Unimplemented}
	if reply := m.NewReply(); decode(m, result, reply) == nil {
		a.lasting, a.capabilities = true, capabilityNames(reply)
	}
	answers := maps.Clone(d.answers)
	answers[m] = a
	of := func(name string) []string { return answers[method.Find(name)].capabilities }
	return &description{answers: answers, driver: &policy.Driver{
		Name: d.driver.GetName(), Version: d.driver.GetVersion(),
		PluginCapabilities:          of(policy.GetPluginCapabilities),
		ControllerCapabilities:      of(policy.ControllerGetCapabilities),
		GroupControllerCapabilities: of(policy.GroupControllerGetCapabilities),
		NodeCapabilities:            of(policy.NodeGetCapabilities),
	}}
}

// capabilityNames gives a capability newer than our spec as its number.
func capabilityNames(reply proto.Message) []string {
	var list []string
	switch reply := reply.(type) {
	case *csi.GetPluginCapabilitiesResponse:
		for _, c := range reply.GetCapabilities() {
			if expansion := c.GetVolumeExpansion(); expansion != nil {
				list = append(list, expansion.GetType().String())
			} else {
				list = append(list, c.GetService().GetType().String())
			}
		}
	case *csi.ControllerGetCapabilitiesResponse:
		for _, c := range reply.GetCapabilities() {
			list = append(list, c.GetRpc().GetType().String())
		}
	case *csi.GroupControllerGetCapabilitiesResponse:
		for _, c := range reply.GetCapabilities() {
			list = append(list, c.GetRpc().GetType().String())
		}
	case *csi.NodeGetCapabilitiesResponse:
		for _, c := range reply.GetCapabilities() {
			list = append(list, c.GetRpc().GetType().String())
		}
	}
	slices.Sort(list)
	return slices.Compact(list)
}

// ask sends a call of the broker's own, with an empty request.
func (l *link) ask(m *method.Method, limit time.Duration) wire.Result {
	ctx, cancel := context.WithTimeout(l.ctx, limit)
	defer cancel()
	return l.call(ctx, m, nil)
}

func transient(result wire.Result) bool {
	return slices.Contains([]codes.Code{
		codes.Canceled, codes.DeadlineExceeded, codes.Unavailable, codes.ResourceExhausted, codes.Aborted,
	}, result.Status.Code())
}

func decode(m *method.Method, result wire.Result, reply proto.Message) error {
	if !result.OK() {
		return failed(m, result)
	}
	if err := proto.Unmarshal(result.Body, reply); err != nil {
		return fmt.Errorf("its reply to %s is malformed: %w", m.Name, err)
	}
	return nil
}

func failed(m *method.Method, result wire.Result) error {
	return fmt.Errorf("%s failed with %s: %.300q", m.Name, result.Status.Code(), result.Status.Message())
}
