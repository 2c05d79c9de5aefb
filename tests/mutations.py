"""Seeded damage, for files and for JSON."""


def mutated_bytes(content, pick):
    content, place = bytearray(content), pick.randrange(len(content))
    pieces = [
        b"",
        b"\0",
        b'"',
        b"\n",
        b"\r",
        b",",
        b"9" * 30,
        bytes([pick.randrange(256)]),
        content[place // 2 : place],
    ]
    content[place : place + pick.choice([0, 1, 1, 5, len(content)])] = pick.choice(pieces)
    return bytes(content)


def mutated_json(value, pick):
    if not isinstance(value, (dict, list)) or not value or pick.random() < 0.1:
        return pick.choice([None, -1, 0, 3, 2.5, "", "x", [], {}, [[]], [0], {"type": "KNN"}, True])
    value, key = value.copy(), pick.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if pick.random() < 0.1:
        del value[key]
    else:
        value[key] = mutated_json(value[key], pick)
    return value
