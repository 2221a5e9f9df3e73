# TalkingData's app-install clicks: the install is in the click's row.
version: 1
workspace: workspaces/talkingdata
logs:
  clicks:
    path: ../../shared/data/talkingdata_clicks.csv.gz
    columns:
      time: click_time
      user: ip                          # the only stand-in for a user
      converted: is_attributed
      conversion_time: attributed_time
    labels_final: true                  # exported after every install had been reported
features:
  demand: [app]
  supply: [channel]
  user: [device, os]
  context: [hour_of_day]
