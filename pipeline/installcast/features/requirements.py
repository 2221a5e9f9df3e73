"""Which features the settings allow, and why the others are skipped."""

from installcast.config import Settings

SQL_PREFIX = "sql_"


def feature_names(settings: Settings) -> list[str]:
    """The features that are built. One of the user's own is named `sql_<its name>`."""
    return [name for name, reason in _skip_reasons(settings).items() if reason is None]


def skipped_features(settings: Settings) -> dict[str, str]:
    return {name: reason for name, reason in _skip_reasons(settings).items() if reason is not None}


def _skip_reasons(settings: Settings) -> dict[str, str | None]:
    logs, chosen = settings.logs, settings.synthesized
    user = {f"logs.{settings.main_name}.columns.user": "user" in settings.main_log.columns}
    needs: dict[str, dict[str, object]] = {
        "ad_interests": {
            "synthesized.ad_interests.text": chosen.ad_interests.text,
            "tables.ads": settings.tables.ads,
            **user,
        },
        "search_interests": {"logs.searches": logs.searches, **user},
        "install_propensity": {
            "logs.app_lists": logs.app_lists,
            "the ads' `app` column, to tell organic installs from paid ones": settings.role_column("app"),
            **user,
        },
        "click_feedback": {"synthesized.click_feedback.by": chosen.click_feedback.by},
        "lookalikes": {
            "synthesized.lookalikes.segments or logs.app_activity": chosen.lookalikes.segments or logs.app_activity,
            "conversions": settings.log_of("conversions"),
            **user,
        },
        "app_activity": {"logs.app_activity": logs.app_activity, **user},
    }
    dated = {"logs with a time": settings.main_log.dated}
    built_in = {name: _skip_reason(getattr(chosen, name).enabled, wanted | dated) for name, wanted in needs.items()}
    return built_in | {SQL_PREFIX + name: _skip_reason(own.enabled, dict(dated)) for name, own in chosen.sql.items()}


def _skip_reason(enabled: bool, needs: dict[str, object]) -> str | None:
    if not enabled:
        return "switched off in the settings"
    return next((f"needs {need}" for need, given in needs.items() if not given), None)
