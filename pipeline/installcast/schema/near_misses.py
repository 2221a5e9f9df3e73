"""When two different values are probably meant as one. They are reported, and never merged."""

import unicodedata

from installcast.schema.ids import canonical_id


def loose_spelling(text: str) -> str:
    """The same for values that differ only in letter case, spaces, Unicode form, or a whole number's `.0`."""
    folded = "".join(unicodedata.normalize("NFKC", text).casefold().split())
    return canonical_id(folded) or folded
