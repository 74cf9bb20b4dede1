"""The files that a job reads and writes."""
