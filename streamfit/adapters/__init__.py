"""Everything that touches the outside: Kafka, files and stores."""
