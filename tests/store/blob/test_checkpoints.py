from yoto_store.blob.checkpoints import Checkpoints


def contents(checkpoints):
    return [checkpoints.load(key) for key in checkpoints.newest_first()]


def test_the_newest_two_are_kept(files):
    first = Checkpoints(files, "job", 1)
    for step in (8, 9, 10, 10):
        first.save(step, b"%d" % step)
    assert contents(Checkpoints(files, "job", 2)) == [b"10", b"9"]


def test_a_damaged_one_is_dropped_before_the_last_good_one(files):
    first, second = Checkpoints(files, "job", 1), Checkpoints(files, "job", 2)
    first.save(1, b"good")
    first.save(2, b"damaged")
    assert contents(second) == [b"damaged", b"good"]
    second.save(2, b"new")
    assert contents(second) == [b"new", b"good"]


def test_a_stale_attempt_neither_deletes_nor_outranks_a_later_one(files):
    stale, current = Checkpoints(files, "job", 1), Checkpoints(files, "job", 2)
    current.save(1, b"current")
    for step in (2, 3, 4):
        stale.save(step, b"stale")
    assert contents(Checkpoints(files, "job", 3))[0] == b"current"
