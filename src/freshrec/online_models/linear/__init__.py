"""FTRL, the label join that feeds it, and its live metrics."""
