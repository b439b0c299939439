"""The harness must run a test's body, and must not hide a failure."""

import inspect

import pytest

from tests.harness import only


async def test_a_background_task_gives_its_result(rt):
    go = rt.event()

    async def double(number):
        await go.wait()
        return number * 2

    task = rt.spawn(double, 21)
    assert not task.done
    go.set()
    assert await task == 42


def test_a_failure_in_the_body_or_in_an_unawaited_task_is_raised(rt):
    async def fail():
        raise KeyError("lost")

    async def forget():
        task = rt.spawn(fail)
        await rt.until(lambda: task.done)

    for body in fail, forget:
        with pytest.raises(KeyError):
            rt.run(body)


@only("blocking")
async def test_handlers_are_plain_on_the_blocking_runtime(rt):
    async def count():
        yield 1
        yield 2

    assert inspect.isgeneratorfunction(rt.handler(count))
    assert await rt.collect(rt.handler(count)()) == [1, 2]
    assert rt.api.__name__ == "sansio.runtimes.blocking"
