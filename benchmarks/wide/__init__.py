"""Times the public calls and commands that have no baseline, at two sizes and with two sizes of value."""
