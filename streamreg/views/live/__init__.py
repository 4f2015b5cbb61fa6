"""A worker's topics as a Run. It only reads: it joins no group and commits no position."""
