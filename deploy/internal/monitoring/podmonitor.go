package monitoring

import "regexp"

// podMonitorSpec finds the sidecars by their container, since their pods have only the driver's labels.
// It ends inside the list of relabelings.
const podMonitorSpec = `
namespaceSelector: {any: true}
selector: {}
podMetricsEndpoints:
  - path: /metrics
    relabelings:
      - action: keep
        sourceLabels: [__meta_kubernetes_pod_container_name, __meta_kubernetes_pod_container_port_name, __meta_kubernetes_pod_annotation_csiward_http_port]
        regex: csiward;(csiward-http;.*|;\d+)
      # On the host's network the sidecar declares no port, and an annotation has it.
      - action: replace
        targetLabel: __address__
        sourceLabels: [__meta_kubernetes_pod_container_port_name, __meta_kubernetes_pod_ip, __meta_kubernetes_pod_annotation_csiward_http_port]
        regex: ;([\d.]+);(\d+)
        replacement: $1:$2
      - action: replace
        targetLabel: __address__
        sourceLabels: [__meta_kubernetes_pod_container_port_name, __meta_kubernetes_pod_ip, __meta_kubernetes_pod_annotation_csiward_http_port]
        regex: ;(.*:.*);(\d+)
        replacement: "[$1]:$2"
`

var line = regexp.MustCompile(`(?m)^.`)

func podMonitor(o *object, relabelings []byte) (err error) {
	o.APIVersion, o.Kind = operatorAPI, "PodMonitor"
	o.Spec, err = parse(append([]byte(podMonitorSpec), line.ReplaceAll(relabelings, []byte("      $0"))...))
	return err
}
