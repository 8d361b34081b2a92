"""Whether what a module has installed works, now."""
