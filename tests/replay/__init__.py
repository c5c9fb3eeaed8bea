"""Records what a corpus of programs compiles to, so that two builds can be compared."""
