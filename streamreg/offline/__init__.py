"""Files through the pipeline, with no broker."""
