from yoto_service.inference import executor


def test_work_is_quick_only_once_it_has_been_timed_as_quick(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(executor, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(executor, "QUICK_SECONDS", 0.001)
    timed = executor.AdaptiveExecutor("test")

    def is_quick_after(seconds):
        timed.here("small", lambda: clock.append(clock.pop() + seconds))
        return timed.is_quick("small")

    assert not timed.is_quick("small")
    assert is_quick_after(0.0001)
    assert not timed.is_quick("large")
    assert is_quick_after(0.002), "one hiccup is noise"
    assert not is_quick_after(0.05)
    assert is_quick_after(0.0001)
