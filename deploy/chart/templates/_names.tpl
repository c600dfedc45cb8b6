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

{{/*
What the policies need of the pod, as words: devices, volumes, pods and evict.
Helm cannot load a policy, so this goes by its text, in any spelling that the broker takes.
*/}}
{{- define "csiward.needs" -}}
{{- if .Values.kubernetes.volumes }} volumes{{ end }}
{{- $policies := .Values.policies }}
{{- if contains `"profile":` (toJson $policies | lower) }}
{{- range $profile := .Values.profiles }}
{{- if kindIs "string" $profile }}{{ $profile = fromYaml $profile }}{{ end }}
{{- range $key, $value := $profile }}
{{- if and (has (lower $key) (list "node" "both")) $value }}{{ $policies = concat $policies (kindIs "slice" $value | ternary $value (list $value)) }}{{ end }}
{{- end }}
{{- end }}
{{- end }}
{{- range $policies }}
{{- $policy := regexReplaceAll "[-_ ]" (toJson . | lower) "" }}
{{- if not (regexMatch `"mode":("off"|false)` $policy) }}
{{- $health := or (eq $policy `"health"`) (contains `"use":"health"` $policy) }}
{{- if and (contains `"use":"diskcheck"` $policy) (regexMatch `"devicekey":("[^"]|[0-9])` $policy) }} devices{{ end }}
{{- if contains "persistent_volume" (toJson .) }} volumes{{ end }}
{{- if and $health $.Values.kubernetes.events }} pods{{ end }}
{{- if or (and $health (regexMatch `"evict":"?(true|yes|on)` $policy)) (regexMatch `"grants":(\[[^\]]*)?"evict"` $policy) }} pods evict{{ end }}
{{- end }}
{{- end }}
{{- end }}

{{/* Not empty if the broker uses the API server. */}}
{{- define "csiward.token" -}}
{{- if or .Values.kubernetes.events (regexMatch "volumes|pods" (include "csiward.needs" .)) }}yes{{ end }}
{{- end }}

{{/* The policies, with covers for each module that lacks it: while one is not loaded, the broker's own guess holds no call of a node. */}}
{{- define "csiward.policies" -}}
{{- $policies := deepCopy .Values.policies }}
{{- range $policy := $policies }}
{{- if kindIs "map" $policy }}
{{- $keys := keys $policy | toJson | lower }}
{{- if and (regexMatch `"(wasm|exec)"` $keys) (not (contains `"covers"` $keys)) }}
{{- $matched := and (kindIs "map" $policy.match) $policy.match.methods }}
{{- $_ := set $policy "covers" ($matched | default (list "NodeStageVolume" "NodePublishVolume")) }}
{{- end }}
{{- end }}
{{- end }}
{{- toYaml $policies }}
{{- end }}
