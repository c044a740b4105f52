-- Which values did one variable take?
--
-- In a long loop, only the first and last few hits of each line and step are recorded.
--
-- param name text: The variable.
-- param run run = last: The run.
-- param file text = NULL: Only in this file, relative to the project.
-- column step: The latest step that had started.
-- column file: The file.
-- column line: The line that gave it the value.
-- column hit: Which time that was, for that line.
-- column value: A preview of the value.
SELECT step, file, line, hit, value
FROM line_values
WHERE run_id = $run AND name = $name AND ($file IS NULL OR file = $file)
ORDER BY ordinal, file, line, hit
