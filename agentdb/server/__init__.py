"""The OTLP/HTTP receiver of `agentdb serve`.

`app` speaks HTTP, `access` says who may, and `otlp` reads and writes the bodies. Spans are
committed to the `inbox`, and `collector` makes a run of each trace once all of it has come.
"""
