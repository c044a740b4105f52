"""Opens a ticket, and asks a person for its limit."""

import random
import time
import uuid
from datetime import UTC, datetime

import agentdb


@agentdb.tool
def open_ticket(ticket, at, desk):
    return f"{ticket} opened at {at} by desk {desk}"


print(open_ticket(str(uuid.uuid4()), datetime.now(UTC).isoformat(), random.randrange(10**6)))
began = time.time()
time.sleep(0.05)
print(agentdb.ask("What is the limit?"), time.time() - began)
