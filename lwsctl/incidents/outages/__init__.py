"""Gangs that are down though nothing crashed, and how long starts take."""
