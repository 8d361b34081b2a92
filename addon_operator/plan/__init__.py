"""`addon-operator plan`: what the files in hand would do. It writes nothing."""
