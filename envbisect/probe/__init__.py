"""Code that runs inside a measured environment: Python 3.6 or later, and no import from envbisect."""
