"""Status, metrics, probes and A/B reports."""
