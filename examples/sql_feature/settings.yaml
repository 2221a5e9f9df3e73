# Add this to your settings, with click_habits.sql beside them. The model gains three fields:
# habits_clicks_per_day, habits_days_since_click and habits_usual_time.
synthesized:
  sql:
    habits:
      file: click_habits.sql
      key: user
