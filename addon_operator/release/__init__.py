"""A release: its records, what it needs, and carrying that out."""
