{{- if (.Values.webhook).enabled }}
{{- $name := include "muster.webhook.name" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "muster.webhook.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "muster.webhook.clusterMetadata" . | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "muster.webhook.clusterMetadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "muster.clusterName" . }}-webhook
subjects:
  - kind: ServiceAccount
    name: {{ quote $name }}
    namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "muster.webhook.metadata" . | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "muster.webhook.metadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ quote $name }}
subjects:
  - kind: ServiceAccount
    name: {{ quote $name }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
