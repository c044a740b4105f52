"""The model of the docs' refund story. It needs the rate of whatever currency an order is in."""

from support.model_server import call


def refund_script(seen):
    results = [result for _, result in seen.results]
    if "Never refund this." in seen.user:
        return "Not refunded."
    if not results:
        return [call("get_order", order_id=int(seen.user[0].split()[-1]))]
    order, *rest = results
    if not rest:
        return [call("get_rate", cur=order["cur"]), call("get_rate", cur="USD")]
    if len(rest) == 2:
        return [call("refund", usd=round(order["amount"] * rest[0]["rate"], 2))]
    return f"Refunded {rest[2]['usd']} USD."
