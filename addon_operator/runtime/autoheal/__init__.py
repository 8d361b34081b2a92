"""Notices that a release has lost an object or has drifted, and mends it."""
