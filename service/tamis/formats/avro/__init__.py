"""Avro in Confluent's wire format. Values are decoded to JSON types, so that they survive a fork.

tamis has its own codec for two reasons. Decoding a corrupt payload must take time and memory bounded by its
size. And a value that does not match the schema must be rejected with its field's name, where the usual
libraries round or drop it.
"""
