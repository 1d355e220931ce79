"""Bringing a gang back from a node that has gone silent."""
