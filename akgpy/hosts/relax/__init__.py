"""A module pass for Relax."""
