"""Modules from git and OCI registries: finding a revision, fetching it, and packing one."""
