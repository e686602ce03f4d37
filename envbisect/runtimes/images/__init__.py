"""Images as inputs: timed as they are, or rebuilt from their lists of packages."""
