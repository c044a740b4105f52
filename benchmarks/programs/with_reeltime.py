"""The work under reeltime, which captures requests by itself."""

import time

import reeltime
from work import ask, chat, pages


@reeltime.tool
def read_page(number):
    return pages[number]


with reeltime.session():
    chat(ask)
    began = time.perf_counter()
    for number in range(len(pages)):
        read_page(number)
    print(time.perf_counter() - began)
