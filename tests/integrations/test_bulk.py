import gc
import os
import threading

import pytest

from threadkeep.integrations.bulk import building


@pytest.fixture(autouse=True)
def usual():
    before = gc.get_threshold()
    yield before
    gc.set_threshold(*before)
    gc.enable()


def test_the_collector_stays_on_and_overlapping_loads_leave_it_as_it_was(usual):
    first, second = building(1000), building(2000)
    first.__enter__()
    second.__enter__()
    assert gc.isenabled() and gc.get_threshold()[0] > usual[0]
    first.__exit__(None, None, None)
    assert gc.get_threshold() == usual
    second.__exit__(None, None, None)
    with pytest.raises(KeyError), building(1000):
        raise KeyError
    assert gc.get_threshold() == usual


def test_what_the_program_sets_during_a_load_stays():
    with building(1000):
        gc.disable()
        gc.set_threshold(0)
    with building(1000):
        assert (gc.isenabled(), gc.get_threshold()[0]) == (False, 0)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_during_another_threads_load_collects_as_usual(usual):
    step = threading.Barrier(2)

    def load():
        with building(1000):
            step.wait()
            step.wait()

    thread = threading.Thread(target=load)
    thread.start()
    step.wait()
    if not (child := os.fork()):
        os._exit(gc.get_threshold() != usual)
    step.wait()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0
