# One hour of Avazu's impressions: the click is in the impression's row.
version: 1
workspace: workspaces/avazu
logs:
  impressions:
    path: ../../shared/data/avazu_impressions.csv.gz
    columns:
      impression_id: id
      time: hour
      user: device_id
      clicked: click
    time_format: "%y%m%d%H"
    placeholder_users: [a99f214a]       # stands for "unknown" on most rows
    labels_final: true
features:
  supply: [banner_pos, site_id, site_domain, site_category, app_id, app_domain, app_category]
  user: [device_id, device_ip, device_model, device_type]
  context: [device_conn_type]
  other: [C1, C14, C15, C16, C17, C18, C19, C20, C21]   # anonymised, so their side is not known
