"""The work as one MLflow trace in a local SQLite store. The time includes the flush."""

import time

import mlflow
from work import ask, chat, pages

mlflow.set_tracking_uri("sqlite:///kept/mlflow.db")
mlflow.set_experiment("work")


@mlflow.trace(span_type="TOOL")
def read_page(number):
    return pages[number]


with mlflow.start_span("agent"):
    chat(mlflow.trace(ask, span_type="LLM"))
    began = time.perf_counter()
    for number in range(len(pages)):
        read_page(number)
mlflow.flush_trace_async_logging()
print(time.perf_counter() - began)
