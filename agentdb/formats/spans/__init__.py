"""One reader for every format that is a tree of spans.

`encodings` turns a file's JSON into `span.Span`s. `conventions` and `content` say what one span
means, `calls` picks the spans that are steps, and `trace` writes the run. `outline` joins the
parts of a trace that arrive apart.
"""
