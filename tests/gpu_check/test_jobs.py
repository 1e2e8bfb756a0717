import os
import sys

import pytest

from tests.gpu_check.jobs import Job, run_jobs


def python(name, code, **options):
    return Job(name, [sys.executable, "-uc", code], **options)


def test_each_job_has_its_own_outcome():
    jobs = [
        python("good", "import os; print(os.environ['WORD'])", environment={"WORD": "hello"}),
        python("crash", "import os; os.kill(os.getpid(), 9)"),
        python("hang", "import time; time.sleep(600)", limit=0.2),
    ]
    ended = []
    run_jobs(jobs, 2, 600, ended.append)
    assert [job.outcome for job in jobs] == ["passed", "failed", "out of time"]
    assert (jobs[0].output, len(ended)) == ("hello\n", 3)


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_no_process_outlives_its_stage(tmp_path, is_interrupted):
    """The child holds a pipe open, so reading it ends only once the child has."""
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    parent = Job("parent", ["sh", "-c", f"(echo up; exec sleep 600) >{pipe} & wait"])
    jobs = [parent, Job("quick", ["sleep", "1"]), Job("late", ["sleep", "600"])]

    def on_end(job):
        if is_interrupted:
            raise KeyboardInterrupt

    if is_interrupted:
        with pytest.raises(KeyboardInterrupt):
            run_jobs(jobs, 2, 600, on_end)
    else:
        run_jobs(jobs, 1, 1, on_end)
        assert [job.outcome for job in jobs] == ["out of time", "not begun", "not begun"]
    os.set_blocking(reader, True)
    with open(reader) as stream:
        assert stream.read() == "up\n"
