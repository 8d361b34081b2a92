"""`addon-operator dev`."""
