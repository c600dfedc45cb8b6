{{- /* helm upgrade --reuse-values brings no defaults for keys that the earlier release did not have. */}}
{{- $on := .Values.monitoring | default dict }}
{{- $metadata := include "csiward.metadata" . | fromYaml }}
{{- $_ := merge $metadata.labels ($on.labels | default dict) }}
{{- if $on.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{ toJson $metadata }}
spec:
  selector:
    matchLabels:
      {{- include "csiward.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      relabelings:
        {{- .Files.Get "files/relabelings.yaml" | nindent 8 }}
{{- end }}
{{- if $on.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{ toJson $metadata }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $on.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{ merge (dict "name" (printf "%s-dashboard" $metadata.name)) $metadata (dict "labels" (dict "grafana_dashboard" "1")) | toJson }}
data:
  csiward.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
