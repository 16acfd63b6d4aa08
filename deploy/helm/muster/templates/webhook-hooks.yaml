{{- /* After --reuse-values from a chart without the webhook, any of its values may be absent. */}}
{{- if (.Values.webhook).enabled }}
{{- $webhook := .Values.webhook }}
{{- $name := include "muster.webhook.name" . }}
{{- if .Values.shadow }}
{{- fail "webhook.enabled cannot go with shadow: the webhook gives pods to Muster, and a shadow would never start them. Set one of them to false" }}
{{- end }}
{{- if lookup "admissionregistration.k8s.io/v1" "MutatingWebhookConfiguration" "" "yunikorn-admission-controller-mutations" }}
{{- fail "webhook.enabled: YuniKorn's admission controller would refuse every pod that this one stamps. Stop it, and delete the MutatingWebhookConfiguration yunikorn-admission-controller-mutations" }}
{{- end }}
{{- if and $webhook.existingSecret (not $webhook.caBundle) (not $webhook.annotations) }}
{{- fail "webhook.existingSecret needs webhook.caBundle, or webhook.annotations that have one injected" }}
{{- end }}

{{- $bundle := $webhook.caBundle }}
{{- if not $webhook.existingSecret }}
{{- /* The Secret is in this file because the hooks must trust the very certificate that is made for it. */}}
{{- $host := printf "%s.%s.svc" $name .Release.Namespace }}
{{- with $webhook.url }}{{ $host = (urlParse .).hostname }}{{ end }}
{{- $old := lookup "v1" "Secret" .Release.Namespace $name }}
{{- $data := $old.data | default dict }}
{{- $notes := ($old.metadata).annotations | default dict }}
{{- $expires := get $notes "muster/expires" }}
{{- $inAYear := dateInZone "2006-01-02" (dateModify "8760h" now) "UTC" }}
{{- if or (lt $expires $inAYear) (ne (get $notes "muster/host") $host) }}
{{- $isAddress := regexMatch `^[0-9.]+$|:` $host }}
{{- $new := genSelfSignedCert $name (ternary (list $host) list $isAddress) (ternary list (list $host) $isAddress) 3650 }}
{{- $expires = dateInZone "2006-01-02" (dateModify "87600h" now) "UTC" }}
{{- /* The old one stays trusted, since the pods serve it until their kubelets bring the new one. */}}
{{- $both := print $new.Cert (get $data "tls.crt" | b64dec) }}
{{- $data = dict "tls.crt" (b64enc $new.Cert) "tls.key" (b64enc $new.Key) "ca.crt" (b64enc $both) }}
{{- end }}
{{- $bundle = get $data "ca.crt" | b64dec }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "muster.webhook.metadata" . | nindent 2 }}
  annotations:
    muster/expires: {{ quote $expires }}
    muster/host: {{ quote $host }}
type: kubernetes.io/tls
data: {{ toJson $data }}
---
{{- end }}
{{- $mutate := include "muster.webhook.call" (dict "top" . "path" "/mutate" "bundle" $bundle) }}
{{- $neverSeen := list "kube-system" .Release.Namespace | uniq }}
{{- $scheduler := printf "system:serviceaccount:%s:%s" .Release.Namespace .Release.Name }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "muster.webhook.clusterMetadata" . | nindent 2 }}
  annotations: {{ $webhook.annotations | default dict | toJson }}
webhooks:
  {{- /* A request matches at most one of these two, which differ in what happens when nobody answers. */}}
  {{- range $strict := list true false }}
  - name: {{ ternary "identity" "defaults" $strict }}.webhook.muster
    {{- $mutate | nindent 4 }}
    failurePolicy: {{ ternary "Fail" ($webhook.failurePolicy | default "Ignore") $strict }}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: {{ concat $neverSeen (ternary list ($webhook.excludedNamespaces | default list) $strict) | toJson }}
    rules:
      # An update of a pod's status can change its labels and annotations, and so can a binding.
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods, replicationcontrollers{{ if $strict }}, pods/status, pods/binding, bindings{{ end }}]
        operations: [CREATE, UPDATE]
      - apiGroups: [apps]
        apiVersions: [v1]
        resources: [daemonsets, deployments, replicasets, statefulsets]
        operations: [CREATE, UPDATE]
      - apiGroups: [batch]
        apiVersions: [v1]
        resources: [cronjobs, jobs]
        operations: [CREATE, UPDATE]
    matchConditions:
      # Placeholders are made as the scheduler wrote them, and never wait for the webhook.
      - name: not-the-scheduler
        expression: {{ printf "request.userInfo.username != %s" (toJson $scheduler) | toJson }}
      {{- if $strict }}
      - name: states-a-user-or-names-muster
        expression: {{ include "muster.webhook.mustBeSeen" $ | toJson }}
      {{- else }}
      - name: new-or-changes-the-user
        expression: {{ printf "oldObject == null || %s" (include "muster.webhook.touchesUser" $) | toJson }}
      - name: not-seen-already
        expression: {{ printf "!%s" (include "muster.webhook.mustBeSeen" $) | toJson }}
      {{- end }}
  {{- end }}
  {{- with $webhook.customResources }}
  - name: custom-resources.webhook.muster
    {{- $mutate | nindent 4 }}
    failurePolicy: Fail
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ toJson $neverSeen }}}
    rules:
      {{- range . }}
      {{- $parts := splitn "." 2 . }}
      - apiGroups: [{{ quote $parts._1 }}]
        apiVersions: ["*"]
        resources: [{{ quote $parts._0 }}]
        operations: [CREATE, UPDATE]
        scope: Namespaced
      {{- end }}
    matchConditions:
      # So that an operator can still take off its finalizers when the webhook is down.
      - name: new-or-untrusted
        expression: {{ printf "oldObject == null || !%s" (include "muster.webhook.trusted" $) | toJson }}
  {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  {{- include "muster.webhook.clusterMetadata" . | nindent 2 }}
  annotations: {{ $webhook.annotations | default dict | toJson }}
webhooks:
  - name: configuration.webhook.muster
    {{- include "muster.webhook.call" (dict "top" . "path" "/validate-conf" "bundle" $bundle) | nindent 4 }}
    # A ConfigMap may be what must be mended for the webhook to start. The scheduler refuses a bad one too.
    failurePolicy: Ignore
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [configmaps]
        operations: [CREATE, UPDATE]
    matchConditions:
      - name: one-of-ours
        expression: object.metadata.?name.orValue('') in ['yunikorn-defaults', 'yunikorn-configs', 'muster-configs']
{{- end }}
