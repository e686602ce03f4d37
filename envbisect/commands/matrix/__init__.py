"""Times every combination of some packages' versions on one base environment."""
