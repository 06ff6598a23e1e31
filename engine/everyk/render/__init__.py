"""Tables as text, CSV, Markdown and LaTeX, the look of figures, and the parts of a report. It knows no study."""
