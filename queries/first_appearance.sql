-- Where did a piece of text first appear in each run?
--
-- It looks in messages, tools' arguments and results, errors and variables. Case matters.
--
-- param text text: What to look for, within one line.
-- param run run = NULL: Only this run.
-- param limit integer = 20: The most rows to give.
-- column run_id: The run.
-- column step: The step.
-- column place: message, args, result, error or variable.
-- column name: The role, tool, model or variable.
-- column excerpt: The text with what surrounds it.
WITH places AS (
    -- `phase` orders what happens within a step: its input, its body, its outcome, what follows.
    SELECT run_id, step, CASE WHEN role = 'assistant' THEN 3 ELSE 1 END AS phase,
        position AS ordinal, 'message' AS place, role AS name, content AS body FROM messages
    UNION ALL SELECT run_id, step, 1, 0, 'args', name, args FROM tool_calls
    UNION ALL SELECT run_id, step, 3, 0, 'result', name, result FROM tool_calls
    UNION ALL SELECT run_id, step, 3, 0, 'error', name, error FROM steps
    UNION ALL SELECT run_id, step, CASE WHEN inside_step = step THEN 2 ELSE 4 END, ordinal,
        'variable', name, value FROM line_values
), searched AS (
    -- In JSON, quotes and backslashes are escaped.
    SELECT run_id, step, phase, ordinal, place, name, body, coalesce(
        nullif(instr(body, $text), 0),
        instr(body, replace(replace($text, '\', '\\'), '"', '\"'))) AS found
    FROM places WHERE $run IS NULL OR run_id = $run
), hits AS (
    SELECT run_id, step, place, name,
        substr(body, CASE WHEN found > 30 THEN found - 30 ELSE 1 END, length($text) + 60)
            AS excerpt,
        row_number() OVER (
            PARTITION BY run_id ORDER BY step NULLS FIRST, phase, ordinal, place, name, body) AS nth
    FROM searched WHERE found > 0
)
SELECT h.run_id, h.step, h.place, h.name, h.excerpt
FROM hits h JOIN runs r ON r.run_id = h.run_id
WHERE h.nth = 1
ORDER BY r.started_at NULLS LAST, h.run_id
LIMIT $limit
