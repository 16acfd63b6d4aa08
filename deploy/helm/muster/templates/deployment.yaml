{{- if and (not .Values.shadow) (has "default-scheduler" .Values.schedulerNames) }}
{{- fail "schedulerNames may hold default-scheduler only in shadow mode: Muster's own pod needs that scheduler" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "muster.metadata" . | nindent 2 }}
spec:
  # The log has one writer.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      {{- include "muster.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "muster.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      # A Service named muster would otherwise set MUSTER_PORT and the like.
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: muster
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --kubernetes
            - --namespace={{ .Release.Namespace }}
            - --host=0.0.0.0
            - --port=9080
            {{- if (.Values.owners).enabled }}
            - --owners-port=9443
            - --owners-cert=/owners/tls.crt
            - --owners-key=/owners/tls.key
            {{- end }}
            {{- if .Values.shadow }}
            - --shadow
            {{- end }}
            {{- range .Values.schedulerNames }}
            - {{ printf "--scheduler-name=%s" . | quote }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: MUSTER_DATA
              value: /data/muster
          ports:
            - name: http
              containerPort: 9080
            {{- if (.Values.owners).enabled }}
            - name: owners
              containerPort: 9443
            {{- end }}
          # The port opens once the log has been read.
          startupProbe:
            httpGet: {path: /muster/v1/live, port: http}
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /muster/v1/live, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /muster/v1/ready, port: http}
            timeoutSeconds: 10
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            {{- if (.Values.owners).enabled }}
            - {name: owners, mountPath: /owners, readOnly: true}
            {{- end }}
      volumes:
        - name: data
          persistentVolumeClaim:
            claimName: {{ .Values.persistence.existingClaim | default .Release.Name | quote }}
        - name: tmp
          emptyDir: {}
        {{- if (.Values.owners).enabled }}
        - name: owners
          secret:
            secretName: {{ printf "%s-owners" .Release.Name | quote }}
        {{- end }}
