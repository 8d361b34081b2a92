"""OpenAPI schemas: reading them, their defaults, and checking values against them."""
