"""One file for each `Processor`: the penalties, bans and stops that samplers share."""
