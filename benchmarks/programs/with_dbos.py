"""The work as one DBOS workflow on SQLite. A step's result is kept, and its arguments are not."""

import time

from dbos import DBOS
from work import ask, chat, pages

DBOS(
    config={
        "name": "work",
        "system_database_url": "sqlite:///kept/dbos.db",
        "enable_otlp": False,
        "log_level": "WARNING",
    }
)
ask_step = DBOS.step()(ask)


@DBOS.step()
def read_page(number):
    return pages[number]


@DBOS.workflow()
def workflow():
    chat(ask_step)
    began = time.perf_counter()
    for number in range(len(pages)):
        read_page(number)
    print(time.perf_counter() - began)


DBOS.launch()
workflow()
DBOS.destroy()
