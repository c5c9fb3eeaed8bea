"""The kernel benchmark behind tools/bench."""
