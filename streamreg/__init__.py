"""Online regression and classification on streams."""
