# Kafka's host:port list. Required.
brokers: ""

image:
  # Where you pushed the image, ours or your own. Required.
  repository: ""
  # Empty: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Pods share the partitions. Ignored when KEDA scales them.
replicas: 2
# Worker processes in each pod. Raise `resources` with it.
workers: 1
# More arguments for `tamis run`, such as [--service, triage].
args: []
logFormat: json

# With neither `text` nor `configMap`, the image's own dataflow runs.
dataflow:
  # --set-file dataflow.text=dataflow.yaml
  text: ""
  # A ConfigMap of yours with the key dataflow.yaml. Restart the pods when you change it.
  configMap: ""

# With neither `modules` nor `configMap`, the image's own operators/ is loaded.
operators:
  # Code by module name: --set-file operators.modules.orders=operators/orders.py
  modules: {}
  # A ConfigMap of yours with a key for each .py file. Restart the pods when you change it.
  configMap: ""

# Settings and ${VARIABLES} that are no secret, such as TAMIS_KAFKA_SECURITY_PROTOCOL: SASL_SSL
env: {}
# Variables from Secrets, such as TAMIS_KAFKA_SASL_PASSWORD: {name: kafka, key: password}
secretEnv: {}
# Whole Secrets or ConfigMaps as variables, such as [{secretRef: {name: shop}}]
envFrom: []
# Secrets as files. [kafka-tls] gives /etc/tamis/secrets/kafka-tls/ca.crt and its other keys.
secretFiles: []

# No CPU limit: throttling delays heartbeats and commits. A step with state needs more memory.
resources:
  requests: {cpu: 500m, memory: 256Mi}
  limits: {memory: 1536Mi}

# tamis needs up to 12 s to commit and leave its group.
terminationGracePeriodSeconds: 30

# Seconds that loading your operators, a model for one, may take before the pod is restarted.
startupSeconds: 300

rollout:
  # A pod is unready while one of its partitions waits, so with 0 one partition could stop every rollout.
  maxUnavailable: 1
  maxSurge: 1
  # After this long without a new ready pod, the rollout is reported as failed.
  progressDeadlineSeconds: 600

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# These two need the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 15s
  # What your Prometheus selects by, such as release: kube-prometheus-stack
  labels: {}
prometheusRule:
  # --set-file prometheusRule.rules=deploy/prometheus/alerts.yml, in one release for all dataflows
  rules: ""
  labels: {}

# Scales on the groups' lag. Needs KEDA.
keda:
  enabled: false
  # The services' consumer groups, such as [shop.triage]. Required with KEDA.
  groups: []
  # The lag that one pod should have.
  lagThreshold: 10000
  minReplicas: 1
  maxReplicas: 6
  # For a secured Kafka: a TriggerAuthentication of yours, and more of the scaler's settings, such as tls: enable
  authentication: ""
  metadata: {}

# An account of yours, for a cloud's workload identity. tamis itself never calls Kubernetes.
serviceAccountName: ""

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []
# For file sinks, file lookups and models.
volumes: []
volumeMounts: []
