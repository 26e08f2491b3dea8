from mailcrew.records.backoff import backoff


def test_the_pause_doubles_up_to_the_longest():
    assert [backoff(failures, first=3, longest=20) for failures in (1, 2, 3, 4, 10**6)] == [3, 6, 12, 20, 20]
