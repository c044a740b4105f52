-- Where did a run call one tool with the same arguments again and again?
--
-- Other calls may come in between. A fork is listed only if it made one of the calls itself.
--
-- param run run = NULL: Only this run.
-- param min_calls integer = 3: The fewest calls that count as a loop.
-- param limit integer = 20: The most rows to give.
-- column run_id: The run.
-- column tool: The tool.
-- column calls: How often it was called so.
-- column failures: How many of those failed.
-- column first_step: The first of them.
-- column last_step: The last.
-- column args: The arguments, as JSON.
SELECT run_id, name AS tool, count(*) AS calls,
    count(CASE WHEN status = 'error' THEN 1 END) AS failures,
    min(step) AS first_step, max(step) AS last_step, args
FROM tool_calls
WHERE args IS NOT NULL AND ($run IS NULL OR run_id = $run)
GROUP BY run_id, name, args
HAVING count(*) >= $min_calls AND min(inherited) = 0
ORDER BY calls DESC, run_id, first_step
LIMIT $limit
