"""A loaded model between two async services: look a payment up, score it, and send risky ones to review."""

import asyncio
from pathlib import Path

import graphexec as gx

PAYMENTS = {"coffee": [4, 0, 6], "rent": [900, 0, 12], "gold bars": [2500, 1, 0]}

model = gx.Session(gx.load(Path(__file__).with_name("fraud_model")))
score = model.signatures["serving_default"]


@gx.op(retries=2, timeout=1.0)
async def look_up(payment):
    """Stands for a feature store: the amount, whether it is from abroad, and the account's age in years."""
    await asyncio.sleep(0.05)
    return PAYMENTS[payment]


@gx.op(concurrency=2)
async def review(payment, risk):
    await asyncio.sleep(0.05)
    return f"{payment}: held for review, with risk {risk:.2f}"


@gx.function
def check(payment):
    risk = score(features=[look_up(payment)])["risk"][0, 0]
    return gx.cond(risk > 0.5, lambda: review(payment, risk), lambda: payment + ": approved")


@gx.function
def check_all(payments):
    return gx.map(check, payments, concurrency=100)


if __name__ == "__main__":
    with model:
        print(*check_all.sync(PAYMENTS), sep="\n")
