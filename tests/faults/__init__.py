"""Real worker processes under faults, held to the bit against an undisturbed run.

python -m tests.faults --help
"""
