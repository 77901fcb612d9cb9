"""The event log on Kafka: topics, producers, Faust and offsets."""
