apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "csiward.metadata" . | nindent 2 }}
data:
  {{- $files := list }}
  {{- range $name, $profile := .Values.profiles }}
  {{- $file := printf "%s.yml" (regexReplaceAll `(?i)\.(ya?ml|json)$` $name "") }}
  {{- $files = append $files $file }}
  {{ quote $file }}: {{ kindIs "string" $profile | ternary $profile (toYaml $profile | printf "%s\n") | toJson }}
  {{- end }}
  csiward.yaml: |
    version: 1
    {{- with $files }}
    profiles: {{ toJson . }}
    {{- end }}
    bypass: {{ .Values.bypass }}
    drivers:
      - name: {{ include "csiward.driver" . | quote }}
        listen: /csi/csiward.sock
        instances:
          {{- range .Values.instances }}
          - {{ printf "/csi/%s" . | quote }}
          {{- end }}
        waitForDriver: {{ .Values.waitForDriver }}
        handover: {{ .Values.handover }}
        register:
          dir: /registration
          path: {{ include "csiward.socket" . | quote }}
        kubernetes: {{ toJson .Values.kubernetes }}
        policies:
          {{- include "csiward.policies" . | nindent 10 }}
