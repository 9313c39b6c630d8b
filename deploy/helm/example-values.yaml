# A secured Kafka, with metrics and scaling. tamis/values.yaml describes every value.
brokers: kafka-0.kafka:9093,kafka-1.kafka:9093
image: {repository: example.com/blog, tag: "1.0"}

env:
  TAMIS_KAFKA_SECURITY_PROTOCOL: SASL_SSL
  TAMIS_KAFKA_SASL_MECHANISM: SCRAM-SHA-512
  TAMIS_KAFKA_SASL_USERNAME: blog
  TAMIS_KAFKA_SSL_CAFILE: /etc/tamis/secrets/kafka-ca/ca.crt
secretEnv:
  TAMIS_KAFKA_SASL_PASSWORD: {name: blog-kafka, key: password}
secretFiles: [kafka-ca]

serviceMonitor:
  enabled: true

keda:
  enabled: true
  groups: [blog.publish]
  authentication: blog-kafka
