"""Changing a JSON tree a little, in the ways that parsers tend not to expect."""

import copy
import json
import math

NUMBERS = [0, 1, -1, 2, 7, 0.5, -0.0, 2**31, 2**53, 2**63, -(2**63) - 1, 10**18, 10**400, 1e308]
NUMBERS += [math.inf, math.nan]
TEXTS = ["", " ", "\0", "\ud83d", "\udc80", "\n", "\x1b[2J", "é", "²", "٣", "'", '"', "\\", "%s"]
TEXTS += ["{", "[", "{}", "(", "#", ":", "=", "~", "/", "..", "-", "$py", "1", "-1", "1e999999999"]
TEXTS += ["null", "NaN", "9" * 30, "9" * 400, "9" * 5000, "x" * 300, "[" * 2000]
OTHERS = [None, True, False, [], {}, [None], [[]], [{}], ["x"], {"type": []}, {"$py": "x"}]


def slots(tree):
    """Each container in the tree, with each of its keys."""
    found, queue = [], [tree]
    while queue:
        node = queue.pop()
        for key in node if isinstance(node, dict) else range(len(node)):
            found.append((node, key))
            if isinstance(node[key], dict | list):
                queue.append(node[key])
    return found


def splice(data, damage):
    """Bytes with a piece replaced, if `damage` is [where, how much, with what]."""
    match damage:
        case [int(start), int(length), str(text)]:
            start %= len(data) + 1
            return data[:start] + text.encode(errors="surrogatepass") + data[start + length :]
    return data


class Mutator:
    """A case is `[choice, *parts]`. The choice, such as a dialect's name, is left as it is."""

    def __init__(self, seeds):
        self._parts = [(key, node[key]) for seed in seeds for node, key in slots(seed[1:])]
        self._keys = sorted({key for key, _ in self._parts if isinstance(key, str)}) or ["key"]

    def mutate(self, case, random):
        choice, *parts = json.loads(json.dumps(case))
        for _ in range(random.choice((1, 1, 1, 2, 3, 6))):
            node, key = random.choice(slots(parts))
            if node is parts or random.random() < 0.7:
                node[key] = self._other(key, node[key], random)
            else:
                self._rearrange(node, key, random)
        return [choice, *parts]

    def _rearrange(self, node, key, random):
        taken = node.pop(key) if random.random() < 0.6 else copy.deepcopy(node[key])
        if isinstance(node, list) and random.random() < 0.6:
            node.insert(random.randint(0, len(node)), taken)
        elif isinstance(node, dict) and random.random() < 0.4:
            node[random.choice(self._keys if random.random() < 0.8 else TEXTS)] = taken

    def _other(self, key, value, random):
        roll = random.random()
        if roll < 0.4 and isinstance(value, str):
            at = random.randint(0, len(value))
            piece = random.choice([*TEXTS, value[at:], value[:at] * 40])[:10_000]
            return value[:at] + piece + value[at + random.choice((0, 0, 1, 5, len(value))) :]
        if roll < 0.4 and type(value) in (int, float):
            return random.choice([*NUMBERS, value + 1, value - 1, random.randrange(5000)])
        if roll < 0.7:
            alike = [part for name, part in self._parts if name == key]
            return copy.deepcopy(random.choice(alike or OTHERS))
        if roll < 0.73:
            for _ in range(random.choice((1, 1, 99, 150))):
                value = [value] if roll < 0.715 else {str(key): value}
            return value
        if roll < 0.75:
            return json.dumps(value)
        return copy.deepcopy(random.choice(random.choice((NUMBERS, TEXTS, OTHERS))))
