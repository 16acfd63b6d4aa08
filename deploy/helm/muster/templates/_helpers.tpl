{{/* Objects outside any namespace carry the release's, so that a shadow can run beside a real one. */}}
{{- define "muster.clusterName" -}}
{{ .Release.Name }}-{{ .Release.Namespace }}
{{- end }}

{{- define "muster.selector" -}}
app.kubernetes.io/name: muster
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "muster.labels" -}}
{{ include "muster.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "muster.metadata" -}}
name: {{ .Release.Name | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "muster.labels" . | nindent 2 }}
{{- end }}

{{- define "muster.clusterMetadata" -}}
name: {{ include "muster.clusterName" . }}
labels:
  {{- include "muster.labels" . | nindent 2 }}
{{- end }}
