apiVersion: v1
kind: Service
metadata:
  {{- include "muster.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "muster.selector" . | nindent 4 }}
  ports:
    - name: http
      port: {{ .Values.service.port }}
      targetPort: http
