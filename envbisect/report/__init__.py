"""A result -> text for people, or JSON for programs."""
