"""Bounds on what a stream may bring. docs/input.md says what happens past each."""

RECORD_BYTES = 1 << 20
NESTING = 32
FIELDS = 4096
FEATURES = 2048
NAME_LENGTH = 256
KEY_LENGTH = 1024
# Products of six such values still fit a float, which every kernel relies on.
MAGNITUDE = 1e50
LIVE_KEYS = 100_000
LIVE_MODEL_BYTES = 800 << 20
CLASSES = 500
PREDICTIONS_OF_AN_ID = 8  # that wait for its label: the first, and the latest
QUANTILES = 100  # in a prediction
HORIZON = 2016  # a week, in steps of five minutes
WEIGHT = 1e15  # of a sample
ENTITIES = 8  # fields that --entity names
CANDIDATES = 5000  # of a decision
