"""The readers of the formats. Each returns a `RawTable`, and imports its library only when it is called."""
