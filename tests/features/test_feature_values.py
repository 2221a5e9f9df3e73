import math

import pytest

from installcast.features import synthesis, topics
from tests.features.handmade import ADS, LOGS, SETTINGS, USER_LOG, History, served, synthesized


@pytest.fixture
def history():
    return History()


def values(make_project, history, feature, number, settings=SETTINGS):
    project = make_project(settings)
    history.build(project, feature)
    return served(project, number)


def test_a_new_ad_has_its_topics_from_its_text_on_its_first_day(make_project, history):
    new = {"ad": "new", "category": None, "text": "FLIGHT, hôtel; flight & a puzzle"}
    history.table("ads", 2, [*ADS, new])
    project = make_project(SETTINGS)
    history.build(project, "ad_interests")
    assert served(project, 1)["ad_topic"] == {"chess": "games", "tanks": "games", "trips": "travel", "rooms": "travel"}
    assert served(project, 2)["ad_topic"]["new"] == "travel"
    assert served(project, 2)["ad_side_topic"] == {"new": "games"}


def test_ad_interests_weigh_clicks_installs_and_ads_passed_over(make_project, history):
    history.show(1, "passer", "chess", times=8, clicks=2)
    history.show(1, "passer", "trips", clicks=1)
    history.show(1, "installer", "chess", clicks=1)
    history.show(1, "installer", "rooms", clicks=1, installs=1)
    history.show(1, "bored", "chess", times=21, clicks=1)
    history.show(1, None, "chess", times=5, clicks=5)
    made = values(make_project, history, "ad_interests", 2)
    usual = (6 + 2 * 1) / 32
    assert made["ad_interest"] == {"passer": "travel", "installer": "travel"}
    assert made["ad_interest_strength"] == {"passer": 1 - usual, "installer": 3 - usual}


@pytest.mark.parametrize(("half_life", "interest"), [(1, "travel"), (7, "games")])
def test_old_clicks_fade(make_project, history, half_life, interest):
    history.show(1, "ann", "chess", times=2, clicks=2)
    history.show(3, "ann", "trips", clicks=1)
    history.show(3, "bob", times=7)
    settings = synthesized(ad_interests={"text": ["text"], "half_life_days": half_life})
    assert values(make_project, history, "ad_interests", 4, settings)["ad_interest"] == {"ann": interest}


def test_searches_count_monetized_or_not_and_fade_from_when_they_happened(make_project, history):
    history.event("searches", 1, "ann", arrives=9, query="puzzle battle", paid="true")
    history.event("searches", 9, "ann", query="cheap Hôtel?", paid="false")
    history.event("searches", 9, "bob", query="free weather", paid="0")
    history.event("searches", 8, "bob", query=None, paid=None)
    history.event("searches", 9, None, query="flight", paid="1")
    made = values(make_project, history, "search_interests", 10)
    assert (made["search_interest"], made["search_second_interest"]) == ({"ann": "travel"}, {"ann": "games"})
    assert made["searches_per_day"] == {"ann": 1, "bob": 1}
    assert made["search_monetized_share"] == {"ann": round(2 / 6, 4), "bob": round(1 / 6, 4)}


def test_searches_give_their_rates_where_ads_have_no_text(make_project, history):
    history.event("searches", 1, "ann", query="puzzle", paid="1,00")
    made = values(make_project, history, "search_interests", 2, synthesized(ad_interests={}))
    assert made == {"searches_per_day": {"ann": 1}, "search_monetized_share": {"ann": 1}}


def test_install_propensity_counts_only_organic_installs(make_project, history):
    for user in ("keen", "paid", "idle", "once", None):
        history.list_apps(1, user, ["mail", "maps"])
    history.list_apps(2, "keen", ["mail", "since removed"])
    history.list_apps(5, "keen", ["mail", "app.chess", "notes", "notes"])
    history.show(2, "keen", "chess")
    history.show(6, "keen", "chess", clicks=1)  # after the app was there
    history.list_apps(5, "paid", ["mail", "app.chess", "app.trips"])
    history.show(2, "paid", "chess", clicks=1, installs=1)
    history.show(3, "paid", "trips", clicks=1, installs=1, reported=9)
    history.list_apps(5, "idle", ["mail"])
    history.list_apps(5, None, ["other"])
    usual = 3 / 12
    keen, none = (pytest.approx(usual * (installs + 2) / (usual * 4 + 2), abs=1e-4) for installs in (3, 0))
    made = values(make_project, history, "install_propensity", 7)
    assert made["organic_installs_per_day"] == {"keen": keen, "paid": none, "idle": none}


def test_click_feedback_buckets_smoothed_lifts(make_project, history):
    history.show(1, "ann", "chess", times=16, clicks=14, installs=1, site="good")
    history.show(2, "bob", "trips", times=64, clicks=6, installs=4, site="poor")
    made = values(make_project, history, "click_feedback", 3)
    # The overall CTR and CVR are both 1/4, and 16 buckets span six doublings.
    assert made["user_past_ctr"] == {"ann": "11", "bob": "4"}  # lifts 16/6 and 8/18
    assert made["user_past_cvr"] == {"ann": "5", "bob": "10"}  # lifts 3/5.5 and 6/3.5
    assert made["user_past_traffic"] == {"ann": "3", "bob": "5"}  # 8 and 32 a day
    assert made["Site Name_past_ctr"] == {"good": "11", "poor": "4"}
    assert made["category_past_cvr"] == {"games": "5", "travel": "10"}


def test_placeholder_users_have_no_history_but_count_for_their_site(make_project, history):
    history.show(1, None, times=200, site="poor")
    history.show(1, "ann", times=4, clicks=4, site="good")
    history.show(1, None, times=200, clicks=200, site="good")
    made = values(make_project, history, "click_feedback", 2, synthesized(click_feedback={"by": ["user", "site name"]}))
    assert made["user_past_ctr"] == {"ann": "8"}
    assert made["site name_past_ctr"] == {"poor": "0", "good": "10"}


def test_a_table_counts_as_it_stood_on_the_day_of_the_event(make_project, history):
    history.table("ads", 2, [ADS[0] | {"category": "board"}])
    history.show(1, "ann", "chess", times=8)
    history.show(2, "ann", "chess", times=2)
    assert values(make_project, history, "click_feedback", 3)["category_past_traffic"] == {"games": "2", "board": "0"}


def test_a_clicks_only_log_gives_feedback_and_interests(make_project, history):
    logs = {"clicks": {"path": "c.csv", "columns": USER_LOG | {"click_id": "id"}}, "conversions": LOGS["conversions"]}
    for position in range(16):
        click = history.event("clicks", 1, "ann" if position < 4 else "bob", ad="trips", site_name="news")
        if position < 4:
            history.event("conversions", 1, parent=click)
    project = make_project(SETTINGS | {"logs": logs})
    history.build(project)
    made = served(project, 2)
    assert made["user_past_cvr"] == {"ann": "10", "bob": "4"}  # lifts 6/3 and 2/5
    assert made["ad_interest_strength"] == {"ann": 12, "bob": 12}
    assert "user_past_ctr" not in made


@pytest.mark.parametrize("buyers", ["rich|parent", '["rich","parent"]'])
def test_lookalikes_score_users_who_never_clicked(make_project, history, buyers):
    segments = {"buyer": buyers, "browser": "parent| student|student", "twin": "rich", "blank": None}
    history.table("users", 1, [{"user": user, "segments": listed} for user, listed in segments.items()])
    history.show(1, "buyer", times=8, clicks=8, installs=4)
    history.show(1, "browser", times=8, clicks=8)
    for user in ("buyer", "regular"):
        history.event("app_activity", 1, user, genre="games", os="ios")
    good, poor = math.log(6 / 4), math.log(2 / 4)
    expected = {"buyer": 3 * good, "regular": 2 * good, "browser": 2 * poor, "twin": good + poor, "blank": poor}
    assert values(make_project, history, "lookalikes", 2)["lookalike_score"] == pytest.approx(expected, abs=1e-5)


def test_app_activity_ranks_categories_and_platforms_with_ties_by_name(make_project, history):
    for number, genre, platform in [(1, "travel", "ios"), (2, "travel", "ios"), (2, "music", "android")]:
        history.event("app_activity", number, "ann", genre=genre, os=platform)
    history.event("app_activity", 2, "ann", genre="games", os="ios")
    history.event("app_activity", 2, "bob", genre=None, os=None)
    history.event("app_activity", 2, None, genre="games", os="ios")
    assert values(make_project, history, "app_activity", 3) == {
        "activity_category": {"ann": "travel"},
        "activity_second_category": {"ann": "games"},
        "activity_per_day": {"ann": 2, "bob": 0.5},
        "activity_platform": {"ann": "ios"},
    }


def test_fields_stand_on_their_keys_side_and_crosses_match_users_to_ads(make_project):
    whole = synthesis(make_project(SETTINGS))
    sides = {field.name: field.side for field in whole.fields} | {"category": "demand"}
    assert [sides[f"{by}_past_ctr"] for by in ("user", "Site Name", "category")] == ["user", "supply", "demand"]
    assert {(sides[first], sides[second]) for first, second in whole.crosses} == {("user", "demand")}
    assert sorted(column for lookup in whole.lookups for column in lookup.columns) == sorted(
        field.column for field in whole.fields
    )


def test_tf_idf_is_scikit_learns():
    from sklearn.feature_extraction.text import TfidfVectorizer

    texts, vectorizer = (
        ["Run run, RUN_fast", "", "école 2 go", "go Straße fast"],
        TfidfVectorizer(token_pattern=r"[^\W_]+"),
    )
    expected = vectorizer.fit_transform(texts).toarray()

    words, usage = topics._tf_idf(texts)

    assert words == vectorizer.get_feature_names_out().tolist()
    assert usage.toarray() == pytest.approx(expected)
