"""Metrics, the HTTP API, the dashboard and reports."""
