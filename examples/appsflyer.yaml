# Exports shaped like AppsFlyer's raw data. The rows are invented, and are enough for `installcast check` but not to
# train on. With no click id, an install goes to the user's last click on that app within the window.
version: 1
workspace: workspaces/appsflyer
logs:
  clicks:
    path: appsflyer/clicks*.csv
    columns:
      time: Event Time
      user: Advertising ID              # the all-zero id is no user
      app: App ID
      campaign: Campaign
    time_zone: UTC                      # the zone that the export was made in
  conversions:
    path: appsflyer/installs*.csv
    columns:
      time: Install Time
      touch_time: Attributed Touch Time # empty on organic installs, which no click earns
      user: Advertising ID
      app: App ID
      event: Event Name
    time_zone: UTC
features:
  demand: [App ID, Campaign]
  supply: [Site ID]
  user: [Country Code, Platform, OS Version]
  context: [hour_of_day]
