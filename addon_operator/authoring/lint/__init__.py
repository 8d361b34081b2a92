"""`module lint`."""
