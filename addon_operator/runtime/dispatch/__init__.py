"""From an event or a tick to a hook's run."""
