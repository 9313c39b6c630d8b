apiVersion: v1
kind: Service
metadata:
  name: {{ include "tamis.name" . }}
  labels: {{- include "tamis.labels" . | nindent 4 }}
spec:
  clusterIP: None
  {{- /* An unready worker's metrics and status are the ones that matter most. */}}
  publishNotReadyAddresses: true
  selector: {{- include "tamis.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8000, targetPort: http}
