"""One worker of a consumer group."""
