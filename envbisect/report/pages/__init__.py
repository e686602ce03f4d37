"""A stored answer -> a page, and a page -> plain text, Markdown or HTML. Only the run folder is read."""
