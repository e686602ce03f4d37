"""From a culprit's release to its commit."""
