import random

from agentdb.core.words import Words


def test_it_agrees_with_looking_for_each_word():
    chance = random.Random(0)

    def text(longest):
        return "".join(chance.choices("ak_-.(\\é", k=chance.randint(1, longest)))

    found = 0
    for _ in range(300):
        words = [text(4) for _ in range(chance.randrange(6))]
        search = Words(words)
        for each in (text(12) for _ in range(20)):
            assert search.any_in(each) == any(word in each for word in words), (words, each)
            found += search.any_in(each)
    assert 1000 < found < 5000
