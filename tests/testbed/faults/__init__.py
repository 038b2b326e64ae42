"""Races, kills and failing servers."""
