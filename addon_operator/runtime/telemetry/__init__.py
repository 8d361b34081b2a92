"""Metrics, the timeline of a converge, and why things run."""
