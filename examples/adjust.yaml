# An export shaped like Adjust's CSV uploads: headers in braces, epoch times, and one file that mixes kinds of event.
# The rows are invented, and are enough for `installcast check` but not to train on. Braces need quotes in YAML.
version: 1
workspace: workspaces/adjust
logs:
  clicks:
    path: adjust/*.csv
    where: {"{activity_kind}": [click]}
    columns:
      time: "{created_at}"
      user: "{gps_adid}"
      app: "{app_id}"
      campaign: "{campaign_name}"
  conversions:
    path: adjust/*.csv
    where: {"{activity_kind}": [install]}
    columns:
      time: "{created_at}"
      touch_time: "{click_time}"        # empty on organic installs
      user: "{gps_adid}"
      app: "{app_id}"
features:
  demand: ["{app_id}", "{campaign_name}"]
  supply: ["{adgroup_name}"]
  user: ["{country}", "{os_version}"]
  context: [hour_of_day]
