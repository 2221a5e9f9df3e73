# A network's clicks, and installs as AppsFlyer's raw data reports list them. The rows are invented, and are enough for
# `installcast check` but not to train on. An install goes to the user's click at the time that AppsFlyer credits.
#
# A pulled report ends without notice at 200,000 rows, or at 1,000,000 with `maximum_rows`. The check `row_cap` warns
# of a file of exactly that many: pull shorter periods.
version: 1
workspace: workspaces/appsflyer
logs:
  clicks:
    path: appsflyer/clicks*.csv*        # .csv or .csv.gz
    columns:
      time: Event Time
      user: [IDFA, Advertising ID]      # iOS and Android; the all-zero id is no user
      app: App ID
      campaign: Campaign
    time_zone: UTC
  conversions:
    path: appsflyer/installs*.csv*
    columns:
      time: Install Time
      event: Event Name
      user: [IDFA, Advertising ID]
      app: App ID
      media_source: Media Source
      touch_type: Attributed Touch Type # `impression` on view-through installs, which no click earns
      touch_time: Attributed Touch Time # empty on organic installs
      # click_id: Sub Param 1           # if your tracking links pass your click id as af_sub1
    time_zone: UTC                      # the zone that the report was pulled in
attribution:
  media_sources: [example_network]      # your network, as Media Source spells it
features:
  demand: [App ID, Campaign]
  supply: [Site ID]
  user: [Country Code, Platform, OS Version]
  context: [hour_of_day]
