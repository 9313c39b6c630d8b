{{- with .Values.prometheusRule.rules }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "tamis.name" $ }}
  labels: {{- merge (include "tamis.labels" $ | fromYaml) $.Values.prometheusRule.labels | toYaml | nindent 4 }}
spec:
  groups: {{- (fromYaml .).groups | required "prometheusRule.rules has no groups: give it with --set-file" | toYaml | nindent 4 }}
{{- end }}
