"""Text, JSON and YAML, which nearly every package needs."""
