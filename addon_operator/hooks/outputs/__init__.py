"""What a hook writes to its output files."""
