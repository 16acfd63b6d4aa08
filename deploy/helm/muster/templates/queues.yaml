{{- if .Values.queues }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: muster-configs
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "muster.labels" . | nindent 4 }}
data:
  queues.yaml: {{ toJson .Values.queues }}
{{- end }}
