{{- define "csiward.name" -}}
{{ contains "csiward" .Release.Name | ternary .Release.Name (printf "%s-csiward" .Release.Name) }}
{{- end }}

{{- define "csiward.driver" -}}
{{ required "set driverName to the name of the driver's CSIDriver object" .Values.driverName }}
{{- end }}

{{- define "csiward.socketDir" -}}
{{ .Values.socketDir | default (printf "%s/plugins/%s" .Values.kubeletDir (include "csiward.driver" .)) | clean }}
{{- end }}

{{- define "csiward.stateDir" -}}
{{- $dir := .Values.stateDir | default (printf "/var/lib/csiward/%s" (include "csiward.driver" .)) | clean }}
{{- if eq $dir (include "csiward.socketDir" .) }}
{{- fail "CSI allows no other file beside a driver's socket: set stateDir to another directory than socketDir" }}
{{- end }}
{{- $dir }}
{{- end }}

{{/* The broker's socket as kubelet dials it. */}}
{{- define "csiward.socket" -}}
{{- $path := printf "%s/csiward.sock" (include "csiward.socketDir" .) }}
{{- if gt (len $path) 107 }}
{{- fail (printf "%s is over the 107 bytes of a socket's path: set a shorter socketDir, and give the driver the same" $path) }}
{{- end }}
{{- $path }}
{{- end }}

{{- define "csiward.selector" -}}
app.kubernetes.io/name: csiward
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "csiward.metadata" -}}
name: {{ include "csiward.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "csiward.selector" . | nindent 2 }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}
