"""Avro in Confluent's wire format. Steps see its values in JSON's types, so that they survive a fork.

The codec is tamis's own because a corrupt payload must not cost more than its size allows, and a value that
does not fit must be refused by name, where the usual libraries round it or leave it out.
"""
