"""From a chart and values to objects. Nothing here changes a cluster."""
