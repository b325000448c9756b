"""Seeded float32 networks like those that people convert, and a judge of their conversion."""
