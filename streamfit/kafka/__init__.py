"""Clients for Kafka, which sources, sinks and the state topic share."""
