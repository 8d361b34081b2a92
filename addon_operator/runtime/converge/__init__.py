"""Decides what is enabled and which module does what next. It does no I/O of its own."""
