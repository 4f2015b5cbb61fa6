"""Into topics and out of them."""
