"""Tables as text, CSV, LaTeX and HTML, and the look of figures."""
