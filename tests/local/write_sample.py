"""Has a release write a sample data folder with a job at each stage.

    sudo python tests/local/write_sample.py PATH/TO/muster NAME

Add a new sample when the spool's form changes. Never replace an old one: it stands for the folders that users hold.
"""

import shutil
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent))

from service_rig import Service, wait_until  # noqa: E402

ON_A_NAMELESS_HOST = ["unshare", "--uts", "sh", "-c", 'hostname sample && exec "$@"', "sh"]
LEFT_OUT = shutil.ignore_patterns("*.fifo", "*.sock", "*.lock", "lock.mdb", "*token")


def write(program, data, sample):
    def submit(name, script):
        job = {"name": name, "directory": "/", "groups": [{"command": ["sh", "-c", script]}]}
        return data / "jobs" / service.client.post("/jobs", {"job": job, "request_id": name})["id"]

    def stop(folder):
        (folder / "run-1.fifo").write_bytes(b"c")
        wait_until((folder / "run-1.ended").exists)

    command = [*ON_A_NAMELESS_HOST, program, "serve", "--data", data, "--capacity", "vcore=2,memory=1Gi,gpu=0"]
    with Service(data, command, env={"PATH": "/usr/bin:/bin"}) as service:
        submit("finished", "echo done; exit 3")
        service.client.get("/jobs/finished", wait=60)
        running = submit("running", "echo started; exec sleep 60")
        unseen = submit("ended-unseen", "sleep 5; exit 7")
        submit("waiting", "echo waited")
        submit("withdrawn", "echo never")
        service.client.post("/jobs/withdrawn/cancel")
        service.client.get("/jobs/withdrawn", wait=60)
        wait_until(lambda: service.client.get("/jobs/running/output")["pieces"] and (unseen / "run-1.started").exists())
        assert service.stop() == 0 and not (unseen / "result").exists()
    wait_until((unseen / "run-1.ended").exists)
    shutil.copytree(data, sample / "data", ignore=LEFT_OUT)
    stop(running)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write(sys.argv[1], Path(scratch), HERE / "samples" / sys.argv[2])
