"""The one ranker, for turns, facts, entities and documents. It calls no language model.

A hit's score comes from two measures. In its `explanation`, "score: closeness" is the cosine with
the query, from 0 for an unrelated text to 1 for a usual answer. "score: coverage" is the share of
the query's words that it holds, weighted by rarity. The bar for relevance rises a little with the
size of the collection, because the best chance match does. Scores never rise down the list.

The other entries are what each signal added to the sum that orders the hits. For documents:

    keywords            BM25, as a share of the best match
    vectors             closeness
    feedback            likeness to the best few hits
    answers alone       it answers a follow-up question without the exchange before it
    exact id            it holds the query's versions and ids as they are written
    named               the query holds its file's name, or an entity's name or alias

Memory has all but "feedback" and "answers alone", and also:

    distinctive         the cosine, without what all of this memory has in common
    coverage            as above
    keywords alone, speaker alone
                        a match of words or speaker counts more where the vector misses
    keywords nearby, keywords two back
                        the query's words in the two turns on either side
    question's keywords, question's vector
                        the turn before is a question that matches
    session             the best match in the same session
    speaker, first speaker, addresses speaker
                        the query names who said it; a turn that only mentions them loses
    date, date told of  it was said in or soon after the query's period, or looks back to it
    kind of answer      it has a time for "when", a number for "how many", a name for "who"
    standing wish       it states a preference or a rule, and the query is a request
    echo                it is the same question, asked before
    length, personal, asks
                        it is more than a few words, is in the first person, or is a question
    assistant, best reply, asked of assistant
                        the assistant's turns lose, but for its best match, or if the query asks
                        what it said
    stated, importance, beside the point
                        it is a fact or an entity; its importance; how far it is from relevant

Then, of two like statements by one speaker, the newer goes first if it matches almost as well, or
if both are short and it speaks of a change. That is off when the query names a date or asks for the
earlier one. The cues for questions, changes and wishes are English only.

With no vectors, the signals have weights of their own. `mode="vector"` orders by cosines alone.
`fusion="rank"` is reciprocal rank fusion, and trusts the vectors in every language.

`python -m benchmarks.fitting` fits the weights for conversations, and `benchmarks.recall` refits
them with whole conversations left out. The signals were chosen with all of those in view. The other
weights and the bars were set by trial. The labels of these public sets are their publishers', and
none of their text is in Threadkeep:

    snap-research/LoCoMo (CC BY-NC 4.0), five conversations     fitting
    mohammadtavakoli78/BEAM, ten chats                          fitting
    xiaowu0162/LongMemEval (MIT), evidence turns                checking; newer statements
    oussbenk/cranfield-trec-dataset                             the weights for documents
    google-deepmind/xquad (CC BY-SA 4.0)                        the analyser; the bar for documents

The bar for memories was set on `benchmarks/everyday.py`, which is model-written and model-labelled.

The names here, and numpy with them, load on first use.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
