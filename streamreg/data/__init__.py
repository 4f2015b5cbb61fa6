"""Records in columns, and what each cell holds."""
