"""Nearest-neighbour studies: every k and every rule from one exact search."""
