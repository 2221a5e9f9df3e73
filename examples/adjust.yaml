# Adjust's uploads to cloud storage: hourly files named APPTOKEN_TIMESTAMP_HASH_PART.csv.gz, with headers in braces, epoch
# times, and all kinds of event mixed. Put the placeholders below in your CSV definition; braces need quotes in YAML.
# The rows are invented and lie in one file. They are enough for `installcast check` but not to train on.
version: 1
workspace: workspaces/adjust
logs:
  clicks:
    path: adjust/*.csv*
    where: {"{activity_kind}": [click], "{network_name}": [Example Network]}
    columns:
      time: "{created_at}"
      user: ["{idfa}", "{gps_adid}"]    # iOS and Android; the all-zero id is no user
      app: "{app_id}"
      campaign: "{campaign_name}"
  conversions:
    path: adjust/*.csv*
    where: {"{activity_kind}": [install]}
    columns:
      time: "{created_at}"
      user: ["{idfa}", "{gps_adid}"]
      app: "{app_id}"
      media_source: "{network_name}"
      touch_type: "{impression_based}"  # 1 on view-through installs, which no click earns
      touch_time: "{click_time}"        # empty on organic installs
attribution:
  media_sources: [Example Network]      # your network, as {network_name} spells it; and in `where` above
features:
  demand: ["{app_id}", "{campaign_name}"]
  supply: ["{adgroup_name}"]
  user: ["{country}", "{os_name}", "{os_version}"]
  context: [hour_of_day]
