-- Which runs cost the most?
--
-- param limit integer = 20: The most rows to give.
-- column run_id: The run.
-- column name: Its name.
-- column status: How it ended.
-- column steps: Its steps, inherited ones included.
-- column billed_usd: What it really paid. Runs for which that is unknown come last.
SELECT run_id, name, status, steps, billed_usd
FROM runs
ORDER BY billed_usd DESC NULLS LAST, run_id
LIMIT $limit
