"""Kafka's records as they travel."""
