"""One file for each layer of `auto`. `stack.py` lists them in order."""
