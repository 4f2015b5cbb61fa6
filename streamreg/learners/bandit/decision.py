"""What is kept of a decision until its reward comes."""

from streamreg.compiled.records import record_type

# `mean` is the action's expected reward. `chance` is what the policy gave it, whoever took it,
# and `expected` is the reward that the policy expected of its own choice.
FIELDS = "mean", "action", "propensity", "chance", "expected", "is_binary"
NOTES = 9  # for the model of the rewards
DECISION = record_type(*FIELDS, ("notes", NOTES))
