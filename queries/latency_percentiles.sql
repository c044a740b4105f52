-- How long does each model and tool usually take, and at worst?
--
-- A percentile is by nearest rank, so it is a time that some call really took.
--
-- param run run = NULL: Only this run.
-- param kind text = NULL: Only steps of this kind: model, tool, http, process or input.
-- column kind: The kind of step.
-- column name: The model or tool.
-- column calls: Calls whose time is known.
-- column p50_ms: The median.
-- column p90_ms: The 90th percentile.
-- column p95_ms: The 95th percentile.
-- column p99_ms: The 99th percentile.
-- column max_ms: The longest.
WITH ranked AS (
    SELECT kind, name, duration_ms,
        row_number() OVER (PARTITION BY kind, name ORDER BY duration_ms) AS place,
        count(*) OVER (PARTITION BY kind, name) AS timed
    FROM steps
    WHERE inherited = 0 AND duration_ms IS NOT NULL
        AND ($run IS NULL OR run_id = $run) AND ($kind IS NULL OR kind = $kind)
)
SELECT kind, name, count(*) AS calls,
    round(min(CASE WHEN place * 100 >= timed * 50 THEN duration_ms END), 3) AS p50_ms,
    round(min(CASE WHEN place * 100 >= timed * 90 THEN duration_ms END), 3) AS p90_ms,
    round(min(CASE WHEN place * 100 >= timed * 95 THEN duration_ms END), 3) AS p95_ms,
    round(min(CASE WHEN place * 100 >= timed * 99 THEN duration_ms END), 3) AS p99_ms,
    round(max(duration_ms), 3) AS max_ms
FROM ranked
GROUP BY kind, name
ORDER BY p95_ms DESC, kind, name NULLS LAST
