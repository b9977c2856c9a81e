"""What a conversation was about when a question was asked, as a search of documents uses it."""

from typing import Literal, TypeAlias

from msgspec import Struct

Reliance: TypeAlias = Literal["none", "some", "full"]
"""How a question shows that it leans on its topic: not at all, by a word such as "it" or "and",
or by naming no subject of its own."""


class Topic(Struct, frozen=True):
    """It counts for less than the question in the order of the hits.

    A passage on the topic needs less in common with the question to be relevant.
    """

    asked: str
    """The last question that had a subject."""
    answered: str
    reliance: Reliance = "none"
    points: bool = False
    """Whether the question has a word such as "it"."""

    @property
    def text(self) -> str:
        return f"{self.asked}\n{self.answered}".strip()

    @property
    def stands_in(self) -> bool:
        """Whether it replaces the question: "how do I fix it?" would find every fix there is."""
        return self.reliance == "full" and self.points

    @property
    def vector_weight(self) -> float:
        """What its vector counts beside the question's."""
        return 1.0 if self.stands_in else 0.6

    @property
    def keyword_weight(self) -> float:
        """What each of its words counts beside one of the question's."""
        return 0.6 if self.stands_in else 0.15
