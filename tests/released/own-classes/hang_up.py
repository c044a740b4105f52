"""A program whose server hung up early. Its recording names one of agentdb's own classes."""

import http.client
import sys
import urllib.request

try:
    urllib.request.urlopen(sys.argv[1]).read()
except http.client.IncompleteRead as error:
    print("got", error.partial)
