"""A broker in one SQLite file, which several processes on one machine share."""
