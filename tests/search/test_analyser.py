import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from threadkeep.search.analyser import content_words, term_counts, words


def shares_a_term(text, query):
    return bool(term_counts(text).keys() & term_counts(query).keys())


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("The workers were RESTARTED", "restarting"),
        ("She bought it", "buy"),
        ("Ada’s laptop", "ada"),
        ("ｆｕｌｌ width", "full"),
        ("Straße", "STRASSE"),
        ("İstanbul", "istanbul"),
        ("un café", "cafe"),
        ("l'école", "école"),
        ("Verteidigungen", "Verteidigers"),
        ("evlerimizden", "evler"),
        ("Он читал книги", "книгу"),
        ("ο δρόμος", "ΔΡΟΜΟΙ"),
        ("قرأت الْكِتَاب", "كتاب"),
        ("غرفة ٤٢", "42"),
        ("גר בירושלים", "ירושלים"),
        ("लड़कियों के लिए", "लड़की"),
        ("ฉันชอบกินข้าวผัด", "ข้าว"),
        ("서울에서 살아요", "서울"),
        ("新しいiPhoneを買った", "iphone"),
        ("hy\u00adphen", "hyphen"),
        ("pool_size=5", "size"),
        ("shipped 🎉", "🎉"),
        ("To be or not to be", "not to be"),
    ],
)
def test_a_word_matches_its_other_spellings_and_forms(text, query):
    assert shares_a_term(text, query)


@pytest.mark.parametrize(
    ("text", "query"),
    [("C++ code", "C#"), ("order 1234567", "1234599"), ("the cat", "the dog"), ("किताब", "कातिब")],
)
def test_different_words_share_no_term(text, query):
    assert not shares_a_term(text, query)


def test_combining_marks_stay_inside_their_word():
    assert words("मैं हिंदी बोलता") == ["मैं", "हिंदी", "बोलता"]


def test_stop_words_go_unless_nothing_else_is_left():
    assert content_words("What's the name of my dog?") == ["name", "dog"]
    assert content_words("The Who") == ["the", "who"]


def test_terms_never_change_because_they_are_stored():
    assert term_counts("Deployments deployed 猫") == {305871098: 2, 1725698451: 2, 98480656: 1}


@given(st.text(st.characters(exclude_categories=())))
def test_any_string_gives_terms_that_fit_31_bits(text):
    assert all(0 <= term < 2**31 and count > 0 for term, count in term_counts(text).items())


@given(st.text(), st.sampled_from(["NFC", "NFD", "NFKC", "NFKD"]))
def test_every_normal_form_gives_the_same_terms(text, form):
    assert term_counts(unicodedata.normalize(form, text)) == term_counts(text)


@given(st.text(st.characters(max_codepoint=127)))
def test_ascii_is_read_alike_next_to_other_scripts(text):
    assert words(f"{text} é") == [*words(text), "é"]
