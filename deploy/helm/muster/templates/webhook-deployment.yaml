{{- if (.Values.webhook).enabled }}
{{- $webhook := .Values.webhook }}
{{- $name := include "muster.webhook.name" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "muster.webhook.metadata" . | nindent 2 }}
spec:
  replicas: {{ $webhook.replicas | default 2 }}
  selector:
    matchLabels:
      {{- include "muster.webhook.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "muster.webhook.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ quote $name }}
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "muster.webhook.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: webhook
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - webhook
            - --namespace={{ .Release.Namespace }}
            - --host=0.0.0.0
            - --port=9443
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            {{- range .Values.schedulerNames }}
            - {{ printf "--scheduler-name=%s" . | quote }}
            {{- end }}
            {{- range .Values.identity.trustedUsers }}
            - {{ printf "--trusted-user=%s" . | quote }}
            {{- end }}
            {{- range .Values.identity.trustedGroups }}
            - {{ printf "--trusted-group=%s" . | quote }}
            {{- end }}
          ports:
            - name: https
              containerPort: 9443
          startupProbe:
            httpGet: {path: /live, port: https, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /live, port: https, scheme: HTTPS}
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /ready, port: https, scheme: HTTPS}
            timeoutSeconds: 10
          # The API server still calls a pod for a moment after it has left the Service.
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          resources: {{ $webhook.resources | default (dict "requests" (dict "cpu" "100m" "memory" "128Mi")) | toJson }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - name: tls
          secret:
            secretName: {{ $webhook.existingSecret | default $name | quote }}
            defaultMode: 288 # 0440
---
apiVersion: v1
kind: Service
metadata:
  {{- include "muster.webhook.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "muster.webhook.selector" . | nindent 4 }}
  ports:
    - name: https
      port: 443
      targetPort: https
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "muster.webhook.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "muster.webhook.selector" . | nindent 6 }}
{{- end }}
