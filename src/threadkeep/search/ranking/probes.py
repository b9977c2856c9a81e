"""Statements, each with a question that it answers in mostly other words. Model-written.

Within a list, each question is unrelated to the other statements.
"""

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
