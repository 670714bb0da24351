"""The ORIC paper's analyses (Figs. 5 to 11 and Table II), on any pair."""
