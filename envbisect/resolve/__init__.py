"""What an input asks for -> a lock, with the least relaxation that makes one; and locks between two others."""
