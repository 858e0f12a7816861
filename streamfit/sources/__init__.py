"""Where events come from: files, recordings and Kafka topics, as batches of bytes or rows."""
