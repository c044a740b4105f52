"""Many tool steps, each with a new 1 KB result, in a program that itself keeps nothing."""

import sys
from pydoc_data.topics import topics

import agentdb

manual = "".join(topics.values())


@agentdb.tool
def read_page(number):
    return manual[number : number + 1024]


for number in range(int(sys.argv[1])):
    read_page(number)
