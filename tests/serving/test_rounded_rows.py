"""Rounded rows only say which ads are scored in full, so no answer may depend on them."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from installcast import Ranker
from installcast.model import CrossEncoder, Field, Model, TableTerm, Vocabulary
from installcast.serving import catalogue_kernels, routing
from installcast.serving.ad_index import AdIndex
from installcast.serving.auction import Bid
from installcast.serving.simd import padded
from tests.serving.random_terms import ADS, RandomTerms


@pytest.mark.parametrize(("seed", "rows"), [(0, 10_000), (1, 10_000), (2, 150), (3, 150), (5, 60)])
def test_winners_are_those_of_full_scoring_however_many_values_have_rows(make_project, monkeypatch, seed, rows):
    terms = RandomTerms(make_project, seed)
    requests = [{"features": terms.request(), "ads": ads, "k": k} for ads in (None, ADS[::3]) for k in (1, 3, 40) * 5]
    monkeypatch.setattr(routing, "ROUNDED_BYTES", 0)
    expected = list(map(Ranker(terms.project).rank, requests))
    monkeypatch.setattr(routing, "ROUNDED_BYTES", rows * padded(len(ADS)))
    ranker = Ranker(terms.project)
    monkeypatch.delattr(catalogue_kernels, "best_ads")  # the rounded rows must settle all of these
    for request, in_full in zip(requests, expected, strict=True):
        winners = ranker.rank(request).ads
        assert [ad.id for ad in winners] == [ad.id for ad in in_full.ads]
        figures = ([(ad.pctr, ad.pcvr, ad.price) for ad in ads] for ads in (winners, in_full.ads))
        np.testing.assert_allclose(*figures, rtol=1e-12)


# Ties, differences that rounding hides, and margins at which the bound on an eCPM is loose.
weights = st.sampled_from([0, 1e-9, -1e-6, 1, 1 + 1e-7, -50, 300]) | st.floats(-100, 100)


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(st.lists(st.tuples(weights, weights, st.sampled_from([0, 1, 1e-6])), min_size=1, max_size=30), st.integers(1, 4))
def test_extreme_weights_and_ties_leave_the_order_exact(ads, count):
    own, crossed, bids = zip(*ads, strict=True)
    ids, codes = tuple(map(str, range(len(ads)))), np.arange(1, len(ads) + 1, dtype=np.int32)
    model = Model(
        (Field(name="ad", column="c_ad", side="demand"), Field(name="os", column="c_os", side="context")),
        (),
        {"ad": Vocabulary(ids, codes), "os": Vocabulary(("ios",), codes[:1])},
        (0, 0),
        (
            TableTerm(("ad",), 1, np.array([0.0, *own])),
            TableTerm(("ad", "os"), 2, np.array([0.0, *crossed]), CrossEncoder(codes.astype(np.int64) << 32 | 1)),
        ),
    )
    in_full, rounded = (
        AdIndex({"ctr": model}, {"ctr": pa.table({"c_ad": ids})}, list(map(Bid, bids)), None, rounded_bytes=room)
        for room in (0, 10_000)
    )
    ios = np.ones(1, np.int64)
    assert rounded.best(ios, rounded.bidders, 1, count) == in_full.best(ios, in_full.bidders, 1, count)
