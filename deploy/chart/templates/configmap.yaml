apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "csiward.metadata" . | nindent 2 }}
data:
  csiward.yaml: |
    version: 1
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
