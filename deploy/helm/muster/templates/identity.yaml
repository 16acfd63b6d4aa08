{{- if and .Values.identity.enabled (not .Values.shadow) (not (.Values.webhook).enabled) }}
{{- /*
CEL cannot parse JSON, so only the plain form of a claim is accepted: no escapes, no repeated or extra fields, and no
brackets inside names. Such a text has one reading, and regular expressions can take it apart.
*/}}
{{- $name := `"[^"\\\[\]]+"` }}
{{- $user := printf `"user"\s*:\s*%s` $name }}
{{- $groups := printf `"groups"\s*:\s*\[\s*(%s\s*(,\s*%s\s*)*)?\]` $name $name }}
{{- $claim := printf `^\s*\{\s*(%s(\s*,\s*%s)?|%s\s*,\s*%s)\s*\}\s*$` $user $groups $groups $user }}
{{- $account := printf "system:serviceaccount:%s:%s" .Release.Namespace .Release.Name }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "muster.clusterMetadata" . | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      # Controllers are trusted to make pods, so the templates that they make them from are checked too.
      # An update of a pod's status can also change its labels and annotations.
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods, pods/status, replicationcontrollers]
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
    - name: caller-is-not-trusted
      expression: >-
        request.userInfo.username != {{ toJson $account }}
        {{- range .Values.identity.trustedUsers }}
        && !request.userInfo.username.matches({{ toJson . }})
        {{- end }}
        {{- range .Values.identity.trustedGroups }}
        && !request.userInfo.?groups.orValue([]).exists(group, group.matches({{ toJson . }}))
        {{- end }}
  variables:
    {{- range $object := list "object" "oldObject" }}
    - name: {{ $object }}Meta
      expression: >-
        {{ $object }} == null ? dyn({})
        : request.kind.kind == 'Pod' ? dyn({{ $object }}).metadata
        : request.kind.kind == 'CronJob' ? dyn({{ $object }}).?spec.?jobTemplate.?spec.?template.?metadata.orValue({})
        : dyn({{ $object }}).?spec.?template.?metadata.orValue({})
    - name: {{ $object }}Claim
      expression: string(variables.{{ $object }}Meta.?annotations[?'yunikorn.apache.org/user.info'].orValue(''))
    - name: {{ $object }}Label
      expression: string(variables.{{ $object }}Meta.?labels[?'yunikorn.apache.org/username'].orValue(''))
    {{- end }}
    - name: unchanged
      expression: variables.objectClaim == variables.oldObjectClaim && variables.objectLabel == variables.oldObjectLabel
    - name: nothingClaimed
      expression: variables.objectClaim == '' || variables.objectClaim == variables.oldObjectClaim
  validations:
    - expression: variables.unchanged || request.kind.kind != 'Pod' || oldObject == null
      reason: Forbidden
      message: a pod's yunikorn.apache.org/user.info and yunikorn.apache.org/username cannot be changed
    - expression: variables.nothingClaimed || variables.objectClaim.matches(r'{{ $claim }}')
      reason: Forbidden
      message: 'yunikorn.apache.org/user.info must have the plain form {"user": "NAME", "groups": ["GROUP"]}'
    - expression: >-
        variables.nothingClaimed
        || variables.objectClaim.find(r'{{ $user }}').find(r'"[^"]*"$') == '"' + request.userInfo.username + '"'
      reason: Forbidden
      messageExpression: "'yunikorn.apache.org/user.info may name only your own user, ' + request.userInfo.username"
    - expression: >-
        variables.nothingClaimed
        || variables.objectClaim.find(r'\[[^\]]*\]').findAll(r'"[^"]*"').all(
          claimed, request.userInfo.?groups.orValue([]).exists(group, claimed == '"' + group + '"'))
      reason: Forbidden
      message: yunikorn.apache.org/user.info may name only groups that you are in; `kubectl auth whoami` lists them
    # The label counts only where there is no annotation.
    - expression: >-
        variables.unchanged || variables.objectClaim != '' || variables.objectLabel in ['', request.userInfo.username]
      reason: Forbidden
      messageExpression: "'yunikorn.apache.org/username may name only your own user, ' + request.userInfo.username"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "muster.clusterMetadata" . | nindent 2 }}
spec:
  policyName: {{ include "muster.clusterName" . }}
  validationActions: {{ toJson .Values.identity.actions }}
{{- end }}
