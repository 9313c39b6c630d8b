{{/* It always holds "tamis", by which the alerts know the job, and leaves room for "-operators". */}}
{{- define "tamis.name" -}}
{{- if contains "tamis" .Release.Name }}{{ .Release.Name }}{{ else }}{{ .Release.Name }}-tamis{{ end }}
{{- end }}

{{- define "tamis.selector" -}}
app.kubernetes.io/name: tamis
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "tamis.labels" -}}
{{ include "tamis.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end }}

{{/* A scalar as quoted text. `quote` alone would write a million as "1e+06". */}}
{{- define "tamis.text" -}}
{{ kindIs "string" . | ternary . (toJson .) | quote }}
{{- end }}

{{/* The name of the ConfigMap that holds the dataflow, or nothing if the image does. */}}
{{- define "tamis.dataflow" -}}
{{- with .Values.dataflow }}
{{- if and .text .configMap }}{{ fail "give dataflow.text or dataflow.configMap, not both" }}{{ end }}
{{- if .text }}{{ include "tamis.name" $ }}-dataflow{{ else }}{{ .configMap }}{{ end }}
{{- end }}
{{- end }}

{{- define "tamis.operators" -}}
{{- with .Values.operators }}
{{- if and .modules .configMap }}{{ fail "give operators.modules or operators.configMap, not both" }}{{ end }}
{{- if .modules }}{{ include "tamis.name" $ }}-operators{{ else }}{{ .configMap }}{{ end }}
{{- end }}
{{- end }}

{{/* The container's variables. */}}
{{- define "tamis.env" -}}
{{- $owned := dict
  "TAMIS_BROKERS" (required "set `brokers` to Kafka's host:port" .Values.brokers)
  "TAMIS_WORKERS" .Values.workers
  "TAMIS_LOG_FORMAT" .Values.logFormat
  "TAMIS_HTTP_HOST" "0.0.0.0"
  "TAMIS_HTTP_PORT" 8000
}}
{{- $defaults := dict }}
{{- if include "tamis.dataflow" . }}
  {{- $_ := set $owned "TAMIS_DATAFLOW" "/etc/tamis/dataflow/dataflow.yaml" }}
  {{- /* They would otherwise be looked for beside the mounted dataflow. */}}
  {{- $_ := set $defaults "TAMIS_OPERATORS" "operators" }}
{{- end }}
{{- if include "tamis.operators" . }}
  {{- $_ := set $owned "TAMIS_OPERATORS" "/etc/tamis/operators" }}
{{- end }}
{{- range $name := keys .Values.env .Values.secretEnv }}
  {{- if hasKey $owned $name }}
    {{- fail (printf "the chart sets %s itself, from its own values: remove it from env and secretEnv" $name) }}
  {{- end }}
{{- end }}
{{- range $name, $value := .Values.env }}
  {{- if or (has $name (list "TAMIS_KAFKA_SASL_PASSWORD" "TAMIS_HTTP_TOKEN")) (regexMatch "://[^/@:\\s]*:[^/@\\s]+@" (toString $value)) }}
    {{- fail (printf "env.%s holds a secret: put it in a Secret, and name that under secretEnv" $name) }}
  {{- end }}
{{- end }}
{{- range $name, $value := mergeOverwrite $defaults .Values.env $owned }}
- name: {{ $name | quote }}
  value: {{ include "tamis.text" $value }}
{{- end }}
{{- range $name, $secret := .Values.secretEnv }}
- name: {{ $name | quote }}
  valueFrom:
    secretKeyRef: {{ toJson $secret }}
{{- end }}
{{- end }}
