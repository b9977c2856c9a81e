"""Puts any embedder's cosines on one scale, and finds out which languages it can read.

Its probes are model-written statements, each with a question that it answers in other words.

Within a list, each question is unrelated to the other statements.
"""

from typing import Protocol

import numpy as np
from msgspec import Struct

from threadkeep.models.embedders.model_files import DEFAULT
from threadkeep.search.ranking.candidates import Floats
from threadkeep.search.ranking.query import Language

PROBES: dict[Language, list[list[tuple[str, str]]]] = {
    "english": [
        [
            ("Refunds reach your card within five working days.", "When will I get my money back?"),
            ("I gave up cigarettes two years ago.", "Do I smoke?"),
            ("The ferry leaves the harbour at noon.", "What time does our boat depart?"),
            ("Water the ferns twice weekly.", "How should houseplants be looked after?"),
            ("My brother teaches algebra at a college.", "Is anyone in my family a lecturer?"),
            ("Reset forgotten passwords under Settings.", "I cannot log in to my account"),
            ("Bake the loaf for forty minutes.", "How long does bread stay in the oven?"),
            ("Heavy snow closed the mountain pass.", "Are roads blocked by winter weather?"),
            ("The court fined the firm for fraud.", "What penalty did the judge impose?"),
            ("Owls hunt rodents after dark.", "What do nocturnal birds eat?"),
            ("The striker scored twice in the final.", "Who got the goals in the match?"),
            ("Ibuprofen eases a mild migraine.", "What can I take for a headache?"),
            ("Jupiter has dozens of moons.", "How many satellites orbit the largest planet?"),
            ("The server crashed when its disk filled up.", "What caused the outage?"),
            ("She sings soprano in a choir.", "Is she musical?"),
            ("The pharaohs were buried in stone tombs.", "Where do ancient Egyptian kings lie?"),
        ]
    ],
    "latin": [
        [
            ("Die Fähre legt mittags ab.", "Wann fährt unser Schiff?"),
            ("Eulen jagen nachts Mäuse.", "Was fressen diese Vögel?"),
            ("Eine Tablette lindert Migräne.", "Was hilft gegen Kopfschmerzen?"),
            ("Wir erstatten den Betrag morgen.", "Bekomme ich mein Geld zurück?"),
        ],
        [
            ("Hornea la masa cuarenta minutos.", "¿Cuánto tarda en hacerse el pan?"),
            ("El delantero marcó dos veces.", "¿Quién metió los goles del partido?"),
            ("Dejé el tabaco hace años.", "¿Soy fumador?"),
            ("Ella canta en un coro.", "¿Le gusta la música?"),
        ],
        [
            ("La neige a fermé le col.", "Les routes sont-elles bloquées cet hiver ?"),
            ("Mon frère enseigne l'algèbre.", "Qui est professeur dans ma famille ?"),
            ("Jupiter a des dizaines de lunes.", "Combien de satellites a cette planète ?"),
            ("Le tribunal a infligé une amende.", "Quelle peine le juge a-t-il choisie ?"),
        ],
    ],
    "other": [
        [
            ("渡轮中午离港。", "我们的船几点开？"),
            ("猫头鹰夜里捕鼠。", "这种鸟吃什么？"),
            ("布洛芬能缓解不适。", "头疼该用哪种药？"),
            ("款项将于五日内退还。", "我何时能拿回钱？"),
        ],
        [
            ("Выпекайте тесто сорок минут.", "Сколько готовится хлеб?"),
            ("Нападающий отличился дважды.", "Кто забил голы в матче?"),
            ("Я отказался от сигарет.", "Курю ли я?"),
            ("Она поёт в хоре.", "Любит ли она музыку?"),
        ],
        [
            ("बर्फ़ से दर्रा बंद हो गया।", "क्या सर्दी में सड़कें रुकी हैं?"),
            ("मेरा भाई गणित पढ़ाता है।", "परिवार में शिक्षक कौन है?"),
            ("बृहस्पति के दर्जनों चाँद हैं।", "उस ग्रह के कितने उपग्रह हैं?"),
            ("अदालत ने जुर्माना लगाया।", "जज ने क्या सज़ा दी?"),
        ],
    ],
}


class Embed(Protocol):
    def __call__(self, texts: list[str], /, *, query: bool) -> Floats: ...


class Scale(Struct, frozen=True):
    """An embedder's cosines between questions and statements, in one group of languages."""

    unrelated: float
    span: float
    """From the usual cosine of an unrelated pair up to that of a question and its answer."""
    trust: float
    """From 0 if it cannot tell the two apart, to 1."""

    def closeness(self, cosines: Floats) -> Floats:
        return (cosines - self.unrelated) / self.span


class Calibration(Struct, frozen=True):
    """A scale for each group of languages. The defaults are the default embedder's."""

    english: Scale = Scale(0.035, 0.469, 1.0)
    latin: Scale = Scale(0.422, 0.387, 0.0)
    other: Scale = Scale(0.611, 0.356, 0.0)


def calibrate(name: str, embed: Embed) -> Calibration:
    """The calibration of the embedder of that name. `embed` gives vectors of unit length."""
    return Calibration() if name == DEFAULT else probe(embed)


def probe(embed: Embed) -> Calibration:
    """Measure an embedder on a few short texts, in two calls."""
    pairs = [pair for lists in PROBES.values() for one in lists for pair in one]
    statements = embed([statement for statement, _ in pairs], query=False)
    cosines = embed([question for _, question in pairs], query=True) @ statements.T
    scales, start = {}, 0
    for language, lists in PROBES.items():
        related, unrelated = [], []
        for one in lists:
            block = cosines[start : start + len(one), start : start + len(one)]
            related.append(block.diagonal())
            unrelated.append(block[~np.eye(len(one), dtype=bool)])
            start += len(one)
        scales[language] = _scale(np.concatenate(related), np.concatenate(unrelated))
    return Calibration(**scales)


def _scale(related: Floats, unrelated: Floats) -> Scale:
    usual, noise = float(unrelated.mean()), max(float(unrelated.std()), 0.005)
    gap = float(related.mean()) - usual
    # Trust starts where answers stand out of the noise, and the span keeps noise below relevance.
    trust = min(max((gap / noise - 1) / 2, 0.0), 1.0)
    return Scale(usual, max(gap, noise * 5), trust)
