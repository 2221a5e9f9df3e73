"""Ads that were added, re-priced or paused beside the ads table. Each entry carries all that hold."""

from collections.abc import Mapping
from datetime import datetime

from pydantic import BaseModel

from installcast.lake import Journal, Kind, Lake, Params
from installcast.lake.kind import NoResult
from installcast.lake.manifest import FORMAT_VERSION


class AdChange(BaseModel, frozen=True):
    columns: dict[str, str | None] = {}  # by stored name
    paused: bool = False


AdChanges = Mapping[str, AdChange]  # by canonical id


class AdChangesEntry(BaseModel, frozen=True):
    format: int = FORMAT_VERSION
    time: datetime
    ads: dict[str, AdChange]


class AddedAdsParams(Params, frozen=True):
    rows: str  # their fingerprint


# The ads that the table lacked on a day. Rows of that day and later find their ad's columns here.
ADDED_ADS = Kind("added_ads", AddedAdsParams, NoResult, ("events",), retention="forever")


def ad_changes_journal(lake: Lake) -> Journal[AdChangesEntry]:
    return Journal(lake.storage, "ad_changes", AdChangesEntry)


def ad_changes(lake: Lake) -> AdChanges:
    latest = ad_changes_journal(lake).latest()
    return latest.ads if latest else {}
