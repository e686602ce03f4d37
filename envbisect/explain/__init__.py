"""Why it is slow, and what helps: profiles, known patterns, and remedies that are measured."""
