"""`auto` for decisions: a model of each candidate's reward, and a policy over it."""
