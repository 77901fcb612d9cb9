"""What an operator does to stored state: backup, restore, export, rebuild, and accepting a gap in Kafka."""
