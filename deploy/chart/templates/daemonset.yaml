{{- $pods := printf "%s/pods" .Values.kubeletDir | clean | quote }}
{{- $plugins := printf "%s/plugins" .Values.kubeletDir | clean | quote }}
{{- $devices := contains "devices" (include "csiward.needs" .) }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "csiward.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "csiward.selector" . | nindent 6 }}
  updateStrategy:
    type: {{ .Values.updateStrategy.type }}
    {{- if eq .Values.updateStrategy.type "RollingUpdate" }}
    rollingUpdate: {{ toJson .Values.updateStrategy.rollingUpdate }}
    {{- end }}
  template:
    metadata:
      labels:
        {{- merge (include "csiward.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      # No digest of the config here: the broker reloads it, and a new pod would deregister the driver.
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: {{ include "csiward.name" . }}
      automountServiceAccountToken: {{ ne (include "csiward.token" .) "" }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      containers:
        - name: csiward
          image: {{ .Values.image | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          args:
            - serve
            - --config=/etc/csiward/csiward.yaml
            # With these a first install with a bad config still answers on its socket.
            - --endpoint=/csi/csiward.sock
            - {{ printf "--csi-address=/csi/%s" (first .Values.instances) | quote }}
            # A flag, so that it changes together with the mounts below.
            - --sees-mounts={{ .Values.seesMounts }}
            - --http-endpoint=:{{ .Values.httpPort }}
            - -v={{ .Values.logLevel }}
          env:
            - {name: CSIWARD_STATE_DIR, value: /var/lib/csiward}
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            {{- if .Values.modulesPullSecret }}
            - {name: DOCKER_CONFIG, value: /etc/csiward-pull-secret}
            {{- end }}
          ports:
            - {name: http, containerPort: {{ .Values.httpPort }}}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          resources: {{ toJson .Values.resources }}
          securityContext: {{ toJson .Values.securityContext }}
          {{- if $devices }}
          # The runtime cannot make its usual /dev/termination-log in a read-only /dev.
          terminationMessagePath: /termination-log
          {{- end }}
          volumeMounts:
            - {name: config, mountPath: /etc/csiward, readOnly: true}
            {{- if .Values.modulesPullSecret }}
            - {name: pull-secret, mountPath: /etc/csiward-pull-secret, readOnly: true}
            {{- end }}
            - {name: state, mountPath: /var/lib/csiward}
            - {name: registration, mountPath: /registration}
            # Without propagation this would keep alive any mount that the driver has below its socket directory.
            - {name: sockets, mountPath: /csi, mountPropagation: HostToContainer}
            {{- if .Values.seesMounts }}
            - {name: pods, mountPath: {{ $pods }}, readOnly: true, mountPropagation: HostToContainer}
            - {name: plugins, mountPath: {{ $plugins }}, readOnly: true, mountPropagation: HostToContainer}
            {{- end }}
            {{- if $devices }}
            - {name: dev, mountPath: /dev, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          projected:
            sources:
              - configMap: {name: {{ include "csiward.name" . }}}
              {{- with $name := .Values.modulesConfigMap }}
              # Optional, so that its loss breaks those policies and not the node's every mount.
              - configMap: {name: {{ quote . }}, optional: true}
              {{- range list 1 2 3 4 5 }}
              - configMap: {name: {{ printf "%s-part-%d" $name . | quote }}, optional: true}
              {{- end }}
              {{- end }}
        {{- with .Values.modulesPullSecret }}
        - name: pull-secret
          secret: {secretName: {{ quote . }}, optional: true}
        {{- end }}
        - name: state
          hostPath: {path: {{ include "csiward.stateDir" . | quote }}, type: DirectoryOrCreate}
        - name: registration
          hostPath: {path: {{ printf "%s/plugins_registry" .Values.kubeletDir | clean | quote }}, type: Directory}
        - name: sockets
          hostPath: {path: {{ include "csiward.socketDir" . | quote }}, type: DirectoryOrCreate}
        {{- if .Values.seesMounts }}
        - name: pods
          hostPath: {path: {{ $pods }}, type: Directory}
        - name: plugins
          hostPath: {path: {{ $plugins }}, type: Directory}
        {{- end }}
        {{- if $devices }}
        - name: dev
          hostPath: {path: /dev, type: Directory}
        {{- end }}
