"""`streamreg serve`: a job's live model behind HTTP."""
