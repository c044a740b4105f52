"""An agentdb inspector for any tool that returns a list of documents with scores."""


def documents(step):
    found = step["result"]
    if step["kind"] != "tool" or not isinstance(found, list) or not found:
        return None
    if not all(isinstance(d, dict) and isinstance(d.get("score"), int | float) for d in found):
        return None
    best_first = sorted(found, key=lambda document: -document["score"])
    rows = [
        {"score": round(d["score"], 3), "id": d.get("id", ""), "text": d.get("text", "")}
        for d in best_first
    ]
    return {"title": "Retrieved documents", "rows": rows}
