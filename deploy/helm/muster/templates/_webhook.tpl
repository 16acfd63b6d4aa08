{{/* Its pods have a name of their own, so that the scheduler's Service never selects them. */}}
{{- define "muster.webhook.selector" -}}
app.kubernetes.io/name: muster-webhook
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "muster.webhook.name" -}}
{{ .Release.Name }}-webhook
{{- end }}

{{- define "muster.webhook.labels" -}}
{{ include "muster.webhook.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "muster.webhook.metadata" -}}
name: {{ include "muster.webhook.name" . | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "muster.webhook.labels" . | nindent 2 }}
{{- end }}

{{- define "muster.webhook.clusterMetadata" -}}
name: {{ include "muster.clusterName" . }}-webhook
labels:
  {{- include "muster.webhook.labels" . | nindent 2 }}
{{- end }}

{{/* What the hooks share. Takes the chart's context as `top`, with `path` and `bundle`. */}}
{{- define "muster.webhook.call" -}}
admissionReviewVersions: [v1]
sideEffects: None
timeoutSeconds: 10
clientConfig:
  {{- with .bundle }}
  caBundle: {{ b64enc . }}
  {{- end }}
  {{- if .top.Values.webhook.url }}
  url: {{ printf "%s%s" (trimSuffix "/" .top.Values.webhook.url) .path | quote }}
  {{- else }}
  service:
    name: {{ include "muster.webhook.name" .top | quote }}
    namespace: {{ .top.Release.Namespace | quote }}
    path: {{ .path }}
  {{- end }}
{{- end }}

{{/* CEL for a field of the pod that an object describes. Takes the object's variable and the field's path. */}}
{{- define "muster.webhook.podField" -}}
{{- $object := printf "dyn(%s)" (first .) }}
{{- $field := printf "%s.orValue('')" (last .) -}}
(request.kind.kind in ['Pod', 'Binding'] ? {{ $object }}{{ $field }}
: request.kind.kind == 'CronJob' ? {{ $object }}.?spec.?jobTemplate.?spec.?template{{ $field }}
: {{ $object }}.?spec.?template{{ $field }})
{{- end }}

{{/* CEL: the request states a user, or on an update, changes the one stated. */}}
{{- define "muster.webhook.touchesUser" -}}
(
{{- range $index, $field := list ".?metadata.?annotations[?'yunikorn.apache.org/user.info']" ".?metadata.?labels[?'yunikorn.apache.org/username']" }}
{{ if $index }}|| {{ end }}{{ include "muster.webhook.podField" (list "object" $field) }}
!= (oldObject == null ? dyn('') : {{ include "muster.webhook.podField" (list "oldObject" $field) }})
{{- end }}
{{- /* Even an empty annotation on a binding replaces the pod's. */}}
|| request.kind.kind == 'Binding' && dyn(object).?metadata.?annotations[?'yunikorn.apache.org/user.info'].hasValue()
)
{{- end }}

{{/* CEL: the chart trusts the caller. */}}
{{- define "muster.webhook.trusted" -}}
(false
{{- range .Values.identity.trustedUsers }}
|| request.userInfo.username.matches({{ toJson . }})
{{- end }}
{{- range .Values.identity.trustedGroups }}
|| request.userInfo.?groups.orValue([]).exists(group, group.matches({{ toJson . }}))
{{- end }}
)
{{- end }}

{{/* CEL: admitted unseen, the request could forge a user or give Muster work that has none. */}}
{{- define "muster.webhook.mustBeSeen" -}}
(!{{ include "muster.webhook.trusted" . }}
&& ({{ include "muster.webhook.touchesUser" . }}
|| oldObject == null && {{ include "muster.webhook.podField" (list "object" ".?spec.?schedulerName") }}
in {{ .Values.schedulerNames | default (list "muster") | toJson }}))
{{- end }}
