"""The steps that a converge asks for: running and removing a module, and the global hooks."""
