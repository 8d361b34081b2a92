"""`module import`."""
