"""The decisions of a sweep. Nothing here uses Ray, a thread or a clock."""
