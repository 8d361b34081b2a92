"""A module's chart, read into memory with its dependencies and its CRD files."""
