-- How often does each tool fail?
--
-- param run run = NULL: Only this run.
-- column tool: The tool.
-- column calls: Calls that returned or failed. Running and cancelled ones are left out.
-- column failures: Those that failed.
-- column failure_rate: From 0 to 1.
SELECT name AS tool, count(*) AS calls, count(CASE WHEN status = 'error' THEN 1 END) AS failures,
    round(CAST(count(CASE WHEN status = 'error' THEN 1 END) AS DOUBLE) / count(*), 4)
        AS failure_rate
FROM steps
WHERE kind = 'tool' AND inherited = 0 AND status IN ('ok', 'error')
    AND ($run IS NULL OR run_id = $run)
GROUP BY name
ORDER BY failure_rate DESC, calls DESC, tool NULLS LAST
