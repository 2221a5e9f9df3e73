"""What is stored of each file that has been read."""

from pydantic import BaseModel, Field

from installcast.lake import Kind, Params


class FileParams(Params, frozen=True, extra="allow"):
    """The further ones are the source's own settings, where they are not at their defaults."""

    file: str
    content: str  # its digest
    path: str  # the digest of the source's, which may be absolute
    numeric: list[str]
    completed_view: str
    partitions: dict[str, str] = Field({}, exclude_if=lambda columns: not columns)
    restored: list[str] = Field([], exclude_if=lambda columns: not columns)  # once `left_out`, and named since


class PartSummary(BaseModel, validate_by_name=True, serialize_by_alias=True):
    """Of what a file holds of one stream and day."""

    rows: int = 0
    digest: str | None = None
    first_time: str | None = None
    last_time: str | None = None
    # The smallest hashes of its rows, which are a sample that any part with the same rows shares.
    min_hashes: list[int] = Field([], alias="marks")
    other_kinds: int = 0  # rows that `where` left out, or of forgotten users
    before_parent: int = 0
    quarantined: int = 0
    first_bad_row: str | None = None


class ReadFile(BaseModel, frozen=True):
    parts: dict[str, dict[str, PartSummary]]  # by stream and day
    columns: dict[str, str] = {}  # the headers of those that are stored, by stored name
    left_out: list[str] = Field([], exclude_if=lambda columns: not columns)  # unused columns of a wide file
    other_kinds: int = 0
    replaces: list[str] = []  # the fingerprints of the parts that a job wrote before this one
    fault: str | None = None
    empty: bool = False
    # As in `FileColumns`.
    headers: dict[str, str] = {}
    lists: list[str] = []
    nested_lists: list[str] = []
    structs: list[str] = []
    omittable: list[str] = []


FILES = Kind("files", FileParams, ReadFile, None, key="name", version=3)
