"""Follows the ModuleSources, and hands their revisions to the loader."""
