-- When a user clicks, and how long ago they last did. The first column is the key.
SELECT
    user_id,
    COUNT(*) / MAX(snapshot.days) AS clicks_per_day,
    DATE_DIFF('day', CAST(MAX(event_time) AS DATE), MAX(snapshot.day)) AS days_since_click,
    CASE WHEN AVG(CASE WHEN HOUR(event_time) < 6 THEN 1 ELSE 0 END) > 0.5 THEN 'night' ELSE 'day' END AS usual_time
FROM clicks CROSS JOIN snapshot
GROUP BY user_id
