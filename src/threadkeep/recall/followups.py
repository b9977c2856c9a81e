"""Reads how a message leans on the conversation before it, as "and how do I fix it?" does."""

from collections.abc import Sequence
from functools import cache

from msgspec import Struct

from threadkeep.messages import Message
from threadkeep.search import analyser
from threadkeep.search.topic import Reliance, Topic


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Words that point back at something said before.
_POINTERS = _words(
    """it its it's that that's this they them their these those he him his she her there same
    es das dies diese dieser dieses damit dafür dagegen davon dabei ihn er
    ça cela ceci eso esto ello isso isto questo quello ciò dat dit
    это этого этим его её их он она они यह इसे इसका इसकी इसके इसको वह उसे 它 这 那 他 她 그
    それ これ その この"""
)
_OPENERS = _words("and also but so then or und aber et mais y pero e ma en maar а и но और")
# Words that can be asked about any subject, and so name none.
_NEUTRAL = _words(
    """actually affect alternative alternatively anything apply avoid bad best better cause change
    check configure continue correct cost dangerous default detail else elaborate exactly example
    explain fail fine first fix get give go good great handle happen help hmm important instead
    issue keep know last later limit long make matter mean need next normal often ok okay one
    option possible prevent problem really reason repair repeat require resolve right risk safe
    say second serious set shorter show simple simpler solution solve step still stop summarise
    summarize sure take tell thank thing think try use value way work workaround wrong yes
    wie was warum wann wo wer ich man wir kann können ist sind mehr lange bitte danke tun
    behebe beheben löse lösen bedeutet passiert dauert
    comment pourquoi quand je on le la les faire puis peux est ce que plus corriger résoudre merci
    cómo qué por cuándo lo se puedo más arreglo arreglar soluciono solucionar arreglarlo gracias
    como eu posso resolver corrigir come perché si risolvo risolvere hoe waarom ik los op
    как почему что когда мне я можно исправить решить делать спасибо
    कैसे क्यों क्या कब मैं है करें करूं करूँ ठीक हल
    怎 么 如 何 为 什 该 我 要 办 修 复 解 决 呢 吗 个 是 的 了 样 能 以 可 做
    ど う す れ ば い で か の を は そ こ 直 せ ま し た ら な ぜ 決 や っ て 方 法"""
)
_COURTESIES = _words(
    """hi hello hey thanks thank thx cheers bye goodbye morning evening night day great good nice
    cool perfect awesome ok okay got lot much helpful help helps helped appreciate sorry
    hallo danke vielen dank tschüss bonjour salut merci beaucoup hola gracias muchas adiós olá
    obrigado obrigada ciao grazie bedankt привет спасибо большое пока धन्यवाद नमस्ते
    你 好 你好 谢 谢谢"""
)
_OBJECTS = frozenset(("it", "that", "this", "them"))
_MOST_OWN_WORDS = 6
_LONGEST = 300
_SUBJECT_CHARACTERS = 500
_ANSWER_CHARACTERS = 400
# From here up, the analyser gives each character by itself and again in pairs.
_FIRST_SYLLABLE = "\u3005"


class FollowUp(Struct, frozen=True):
    """A question that leans on an earlier one."""

    subject: str
    own: frozenset[int]
    """The stems of what it names itself."""
    points: bool
    """Whether it has a word such as "it"."""

    def accepts(self, text: str) -> bool:
        """Whether a text about the subject also speaks of most of what the question names.

        This keeps "is it raining in Paris?" from inheriting the last question's evidence.
        """
        return not self.own or 2 * len(self.own & analyser.term_counts(text).keys()) > len(self.own)


def follow_up(question: str, earlier: Sequence[Message]) -> FollowUp | None:
    """What `question` leans on, or None if it stands alone."""
    if not earlier or (reading := _read(question)) is None:
        return None
    asked: list[str] = []
    for message in reversed(earlier):
        if message.role == "user" and message.text.strip():
            before = _read(message.text)
            if before is None or before[0]:
                asked.insert(0, message.text[:_SUBJECT_CHARACTERS])
            if before is None or len(before[0]) > 1:
                break
    return FollowUp("\n".join(asked), *reading) if asked else None


def topic_of(question: str, earlier: Sequence[Message]) -> Topic | None:
    """What the conversation was about. A question may continue it without any sign of that."""
    said = [message for message in earlier if message.text.strip()]
    if not said or is_courtesy(question):
        return None
    follow = follow_up(question, earlier)
    asked, answered = "", ""
    for message in reversed(said):
        if message.role == "assistant":
            answered = answered or message.text[:_ANSWER_CHARACTERS]
        elif message.role == "user" and is_courtesy(message.text):
            answered = ""  # It only returned the courtesy.
        elif message.role == "user":
            asked = message.text[:_SUBJECT_CHARACTERS]
            break
    if follow is None:
        return Topic(asked, answered) if asked else None
    reliance: Reliance = "some" if follow.own else "full"
    return Topic(follow.subject, answered, reliance, follow.points)


def is_courtesy(text: str) -> bool:
    """Whether a message only greets, thanks or takes leave."""
    if len(text) > _LONGEST or text.rstrip().endswith(("?", "？")):
        return False
    words = [word for word in analyser.words(text) if not analyser.is_stop_word(word)]
    return bool(words) and _COURTESIES.issuperset(words)


def _read(question: str) -> tuple[frozenset[int], bool] | None:
    """The stems that a question names and whether it points back, if it may be a follow-up."""
    if len(question) > _LONGEST:
        return None
    words = analyser.words(question)
    own = set()
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if analyser.is_stop_word(word) or (len(word) == 2 and word[0] >= _FIRST_SYLLABLE):
            continue
        own.add(stem := analyser.terms_of(word)[0])
        # In "how do I throttle it?", the verb asks for something but names no subject.
        if stem in _neutral_stems() or (following in _OBJECTS and words[-1] == following):
            own.discard(stem)
    points = not _POINTERS.isdisjoint(words)
    opens = bool(words) and (words[0] in _OPENERS or words[1:2] == ["about"])
    if own and not ((points or opens) and len(own) <= _MOST_OWN_WORDS):
        return None
    return frozenset(own), points


@cache
def _neutral_stems() -> frozenset[int]:
    return frozenset(analyser.terms_of(word)[0] for word in _NEUTRAL | _POINTERS | _OPENERS)
