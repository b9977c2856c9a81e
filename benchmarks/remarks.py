"""An endless supply of short, different remarks, such as a support chat might hold."""

import random

_THINGS = [
    "invoice",
    "export",
    "dashboard",
    "password",
    "webhook",
    "refund",
    "subscription",
    "report",
    "backup",
    "calendar",
    "printer",
    "laptop",
    "flight",
    "hotel",
    "recipe",
    "garden",
    "dentist",
    "mortgage",
    "bicycle",
    "playlist",
    "visa",
    "contract",
    "database",
    "certificate",
    "warehouse",
    "payroll",
    "newsletter",
    "thermostat",
    "passport",
    "spreadsheet",
]
_EVENTS = [
    "stopped working after the update",
    "is much slower than last month",
    "needs to be renewed before the end of the quarter",
    "was moved to another account",
    "costs more than we had planned",
    "has to be approved by the finance team",
    "keeps showing the wrong address",
    "was set up by a colleague who has left",
    "should be ready by Friday morning",
    "went missing during the office move",
]
_PLACES = [
    "Oslo",
    "Lisbon",
    "Nairobi",
    "Osaka",
    "Denver",
    "Lima",
    "Perth",
    "Tallinn",
    "Pune",
    "Quebec",
    "Accra",
    "Seville",
]
_ENDINGS = [
    "What should I do about the {}?",
    "I have already checked the {}.",
    "Please keep the {} as it is.",
    "It may have to do with the {}.",
]


def remarks(seed):
    chance = random.Random(seed)
    while True:
        thing, other = chance.sample(_THINGS, 2)
        yield (
            f"The {thing} in {chance.choice(_PLACES)}, number {chance.randrange(100_000)}, "
            f"{chance.choice(_EVENTS)}. {chance.choice(_ENDINGS).format(other)}"
        )
