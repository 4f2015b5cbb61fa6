"""Mathematics that several learners share."""
