-- Which errors happen most?
--
-- param run run = NULL: Only this run.
-- param limit integer = 20: The most rows to give.
-- column name: The model or tool that failed.
-- column error: The error.
-- column failures: How often.
-- column runs: In how many runs.
-- column example_run_id: One of them.
SELECT name, error, count(*) AS failures, count(DISTINCT run_id) AS runs,
    min(run_id) AS example_run_id
FROM steps
WHERE status = 'error' AND inherited = 0 AND ($run IS NULL OR run_id = $run)
GROUP BY name, error
ORDER BY failures DESC, name NULLS LAST, error NULLS LAST
LIMIT $limit
