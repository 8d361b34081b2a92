"""What a hook prints for `--config`: its bindings and settings."""
