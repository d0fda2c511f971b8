"""Old names, until their last use is gone."""

from raysr.data.seeding import seed_everything, seeded

__all__ = ["seed_everything", "seeded"]
