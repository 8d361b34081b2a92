"""Charts: their files, their dependencies, and what Helm renders from them. Nothing here writes to a cluster."""
