-- Which steps took longest?
--
-- param run run = NULL: Only this run.
-- param kind text = NULL: Only steps of this kind: model, tool, http, process or input.
-- param limit integer = 20: The most rows to give.
-- column run_id: The run.
-- column step: The step.
-- column kind: Its kind.
-- column name: The model or tool.
-- column duration_ms: How long it took.
-- column file: The file that caused it.
-- column line: The line in that file.
SELECT run_id, step, kind, name, round(duration_ms, 3) AS duration_ms, file, line
FROM steps
WHERE inherited = 0 AND duration_ms IS NOT NULL
    AND ($run IS NULL OR run_id = $run) AND ($kind IS NULL OR kind = $kind)
ORDER BY steps.duration_ms DESC, run_id, step
LIMIT $limit
