"""The app categories, which are also what users take an interest in, and the words that go with each."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from installcast.simulator.fields import Codes

_WORDS = {
    "puzzle": "puzzle riddle crossword sudoku tiles brain logic maze jigsaw trivia",
    "strategy": "empire battle army castle conquest clan tactics kingdom siege hero",
    "shopping": "fashion shoes coupon outlet basket bargain jewellery furniture parcel wardrobe",
    "travel": "flight hotel beach holiday luggage cruise passport resort train itinerary",
    "finance": "bank savings invest stocks budget loan credit pension wallet tax",
    "fitness": "workout running yoga gym steps muscle cycling marathon stretch calories",
    "food": "recipe pizza restaurant takeaway baking dinner grocery sushi coffee vegan",
    "music": "playlist song album guitar concert radio lyrics piano karaoke band",
    "dating": "singles romance flirt date couple chemistry crush soulmate wedding love",
    "education": "lesson grammar course exam tutor algebra vocabulary study flashcards science",
    "photo": "camera filter selfie collage portrait lens retouch gallery sticker panorama",
    "productivity": "calendar notes tasks scanner spreadsheet reminder inbox planner documents focus",
}
CATEGORIES = tuple(_WORDS)
_WORDS_PER_TOPIC = 10


def draw_text(random: np.random.Generator, openings: pa.Array, topics: Codes) -> pa.Array:
    """Follow each row's opening with one word for each of its `topics` (rows, words)."""
    vocabulary = pa.array(" ".join(_WORDS.values()).split())
    words = topics * _WORDS_PER_TOPIC + random.integers(_WORDS_PER_TOPIC, size=topics.shape)
    return pc.binary_join_element_wise(openings, *(vocabulary.take(column) for column in words.T), " ")
