{{- /* After --reuse-values from an older chart, `owners` is absent. */}}
{{- if (.Values.owners).enabled }}
{{- $name := printf "%s-owners" .Release.Name }}
{{- $clusterName := printf "%s-owners" (include "muster.clusterName" .) }}
{{- $labels := include "muster.labels" . | nindent 4 }}
{{- $data := (lookup "v1" "Secret" .Release.Namespace $name).data }}
{{- if not $data }}
{{- $new := genSelfSignedCert $name nil (list (printf "%s.%s.svc" $name .Release.Namespace)) 3650 }}
{{- $data = dict "tls.crt" (b64enc $new.Cert) "tls.key" (b64enc $new.Key) }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ quote $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- $labels }}
type: kubernetes.io/tls
data: {{ toJson $data }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ quote $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- $labels }}
spec:
  selector:
    {{- include "muster.selector" . | nindent 4 }}
  ports:
    - name: https
      port: 443
      targetPort: owners
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1.muster.internal
  labels: {{- $labels }}
spec:
  group: muster.internal
  version: v1
  groupPriorityMinimum: 100
  versionPriority: 10
  caBundle: {{ get $data "tls.crt" }}
  service:
    name: {{ quote $name }}
    namespace: {{ quote .Release.Namespace }}
    port: 443
---
# Anyone whom the cluster knows may ask. What they are told depends on where they may list pods.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $clusterName }}-ask
  labels: {{- $labels }}
rules:
  - apiGroups: [muster.internal]
    resources: ["*"] # A job's name comes where a subresource would.
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $clusterName }}-ask
  labels: {{- $labels }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $clusterName }}-ask}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
---
# TokenReview and SubjectAccessReview.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $clusterName }}
  labels: {{- $labels }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:auth-delegator"}
subjects:
  - {kind: ServiceAccount, name: {{ quote .Release.Name }}, namespace: {{ quote .Release.Namespace }}}
---
# The one ConfigMap that says how to recognise the API server.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $clusterName }}
  namespace: kube-system
  labels: {{- $labels }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects:
  - {kind: ServiceAccount, name: {{ quote .Release.Name }}, namespace: {{ quote .Release.Namespace }}}
{{- end }}
