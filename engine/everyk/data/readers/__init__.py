"""One reader for each format. Each returns a Table, and imports its library only when it is called."""
