# ZOZO's Open Bandit impressions, joined to their item table. The sample has too few clicks to learn from, so a run
# ends with "not enough examples".
version: 1
workspace: workspaces/open_bandit
logs:
  impressions:
    path: ../../shared/data/open_bandit_impressions.csv.gz
    columns:
      time: timestamp
      ad: item_id
      clicked: click
    labels_final: true
tables:
  ads:
    path: ../../shared/data/open_bandit_items.csv.gz
    key: item_id
features:                               # position is left out: it is not known until the ads have been ranked
  demand: [item_id, item_feature_0, item_feature_1, item_feature_2, item_feature_3]
  user: [user_feature_0, user_feature_1, user_feature_2, user_feature_3]
  context: [hour_of_day]
  numeric: [item_feature_0]
