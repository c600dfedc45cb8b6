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

{{/* Not empty if a diskcheck has a deviceKey, in any spelling that the broker takes. */}}
{{- define "csiward.devices" -}}
{{- range .Values.policies }}
{{- $policy := regexReplaceAll "[-_ ]" (toJson . | lower) "" }}
{{- if and (contains `"use":"diskcheck"` $policy) (regexMatch `"devicekey":("[^"]|[0-9])` $policy) }}yes{{ end }}
{{- end }}
{{- end }}

{{/* The rights on pods that the policies need: "list", or "list evict". */}}
{{- define "csiward.podRights" -}}
{{- $list := false }}
{{- $evict := false }}
{{- range .Values.policies }}
{{- $policy := regexReplaceAll "[-_ ]" (toJson . | lower) "" }}
{{- if not (regexMatch `"mode":("off"|false)` $policy) }}
{{- $health := or (eq $policy `"health"`) (contains `"use":"health"` $policy) }}
{{- $list = or $list (and $health $.Values.kubernetes.events) }}
{{- $evict = or $evict (and $health (regexMatch `"evict":"?(true|yes|on)` $policy)) (regexMatch `"grants":(\[[^\]]*)?"evict"` $policy) }}
{{- end }}
{{- end }}
{{- if $evict }}list evict{{ else if $list }}list{{ end }}
{{- end }}
