"""Modules with no running operator: for commands, lint and the test plugin."""
