"""Fields to a design matrix: kinds, categories, missing values and bases."""
