"""A prompt that holds the time and a new UUID."""

import uuid
from datetime import datetime

from openai import OpenAI

prompt = f"It is {datetime.now().isoformat()}. Acknowledge ticket {uuid.uuid4()}."
messages = [{"role": "user", "content": prompt}]
response = OpenAI().chat.completions.create(model="gpt-4o-mini", messages=messages)
print("agent:", response.choices[0].message.content)
