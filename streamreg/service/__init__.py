"""`streamreg serve`: a live or a saved model behind HTTP."""
