"""What is asked of a measurement, what comes back, and what may be concluded from it. Nothing here runs anything."""
