"""Updates within the day: corrections to the champions' scores, from the hours that they have not learnt from."""

from installcast.hourly.step import champion_groups, update_step

__all__ = ["champion_groups", "update_step"]
