"""Simulated bisections: real lock pairs, the real solver and search, recorded noise, planted slowdowns."""
