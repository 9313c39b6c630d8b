"""The broker contract, and the embedded broker. `tamis.kafka` is the other implementation."""
